; Sorts rows of signed integers with NumPy's own routine.
;
; sorting.py repeats each paragraph that has a placeholder for the type of a key, once for i32 and once for i64.

declare i32 @numpy_sort.KEY(ptr, i64, ptr)

; Keys that are in order already, or in reverse, take one pass. On a few keys it does not pay to look.
define internal void @sort.KEY(ptr %keys, i64 %padded) {
entry:
  br label %trim
trim:  ; the largest key, with which rows are padded, is in its place at the end
  %length = phi i64 [%padded, %entry], [%last, %trim]
  %last = sub i64 %length, 1
  %final_at = getelementptr KEY, ptr %keys, i64 %last
  %final = load KEY, ptr %final_at
  %above = add KEY %final, 1
  %is_largest = icmp slt KEY %above, %final
  %has_others = icmp sgt i64 %last, 0
  %drop = and i1 %is_largest, %has_others
  br i1 %drop, label %trim, label %trimmed
trimmed:
  %few = icmp slt i64 %length, 16
  br i1 %few, label %library, label %look
look:
  %first = load KEY, ptr %keys
  %falls = icmp sgt KEY %first, %final
  %flip = sext i1 %falls to KEY  ; the complements of falling keys rise
  %start = xor KEY %first, %flip
  br label %compare
compare:
  %k = phi i64 [1, %look], [%next, %onward]
  %before = phi KEY [%start, %look], [%flipped, %onward]
  %at = getelementptr KEY, ptr %keys, i64 %k
  %key = load KEY, ptr %at
  %flipped = xor KEY %key, %flip
  %rises = icmp sle KEY %before, %flipped
  br i1 %rises, label %onward, label %library
onward:
  %next = add i64 %k, 1
  %more = icmp slt i64 %next, %length
  br i1 %more, label %compare, label %monotonic
monotonic:
  br i1 %falls, label %reverse, label %done
reverse:
  %left = phi ptr [%keys, %monotonic], [%next_left, %reverse]
  %right = phi ptr [%final_at, %monotonic], [%next_right, %reverse]
  %large = load KEY, ptr %left
  %small = load KEY, ptr %right
  store KEY %small, ptr %left
  store KEY %large, ptr %right
  %next_left = getelementptr KEY, ptr %left, i64 1
  %next_right = getelementptr KEY, ptr %right, i64 -1
  %apart = icmp ult ptr %next_left, %next_right
  br i1 %apart, label %reverse, label %done
library:
  %status = call i32 @numpy_sort.KEY(ptr %keys, i64 %length, ptr null)
  br label %done
done:
  ret void
}

define void @sort_rows.KEY(ptr %keys, i64 %rows, i64 %length) {
entry:
  br label %row
row:
  %k = phi i64 [0, %entry], [%next, %row]
  %start = mul i64 %k, %length
  %own = getelementptr KEY, ptr %keys, i64 %start
  call void @sort.KEY(ptr %own, i64 %length)
  %next = add i64 %k, 1
  %more = icmp slt i64 %next, %rows
  br i1 %more, label %row, label %done
done:
  ret void
}

; Brings at least the `keep` smallest keys of one row to its front, in order. If there is a `mask`, the
; row is of words such as `settle_rows` takes, and this settles them by the `whole` keys.
;
; They are those up to a bound: the key of this `rank` among so many `samples`, with the bits of `mask` set.
; Should that leave too few, the whole row is sorted.
define void @sort_smallest(ptr %keys, ptr %whole, i64 %length, i64 %keep, i64 %samples, i64 %rank, i64 %mask) {
entry:
  %sample = alloca i64, i64 %samples
  %spacing = udiv i64 %length, %samples
  br label %draw
draw:
  %s = phi i64 [0, %entry], [%next_s, %draw]
  ; One from each stretch, at a place that wanders, so that a periodic row is sampled fairly.
  %hashed = mul i64 %s, 2654435769
  %fraction = and i64 %hashed, 4294967295
  %scaled = mul i64 %fraction, %spacing
  %within = lshr i64 %scaled, 32
  %stretch = mul i64 %s, %spacing
  %place = add i64 %stretch, %within
  %from = getelementptr i64, ptr %keys, i64 %place
  %to = getelementptr i64, ptr %sample, i64 %s
  %drawn = load i64, ptr %from
  store i64 %drawn, ptr %to
  %next_s = add i64 %s, 1
  %more_s = icmp slt i64 %next_s, %samples
  br i1 %more_s, label %draw, label %choose
choose:
  call void @sort.i64(ptr %sample, i64 %samples)
  %chosen_at = getelementptr i64, ptr %sample, i64 %rank
  %chosen = load i64, ptr %chosen_at
  %bound = or i64 %chosen, %mask
  br label %swap
swap:  ; every key is swapped, as a branch would be mispredicted
  %k = phi i64 [0, %choose], [%next, %swap]
  %front = phi i64 [0, %choose], [%found, %swap]
  %at = getelementptr i64, ptr %keys, i64 %k
  %front_at = getelementptr i64, ptr %keys, i64 %front
  %key = load i64, ptr %at
  %displaced = load i64, ptr %front_at
  store i64 %displaced, ptr %at
  store i64 %key, ptr %front_at
  %is_small = icmp sle i64 %key, %bound
  %step = zext i1 %is_small to i64
  %found = add i64 %front, %step
  %next = add i64 %k, 1
  %more = icmp slt i64 %next, %length
  br i1 %more, label %swap, label %finish
finish:
  %enough = icmp sge i64 %found, %keep
  %sorted = select i1 %enough, i64 %found, i64 %length
  call void @sort.i64(ptr %keys, i64 %sorted)
  %partial = icmp ne i64 %mask, 0
  br i1 %partial, label %settle, label %done
settle:
  call void @settle(ptr %keys, ptr %whole, i64 %sorted, i64 %mask)
  br label %done
done:
  ret void
}

; The rows of `words` lie `width` apart, and the first `length` of each are in order. A word holds the top of an int64
; key, above a position that `mask` covers. Where tops are equal, this orders them by the last 32 bits of the `keys`.
define void @settle_rows(ptr %words, ptr %keys, i64 %rows, i64 %width, i64 %length, i64 %mask) {
entry:
  br label %row
row:
  %r = phi i64 [0, %entry], [%next_r, %row]
  %start = mul i64 %r, %length
  %words_start = mul i64 %r, %width
  %own_words = getelementptr i64, ptr %words, i64 %words_start
  %own_keys = getelementptr i64, ptr %keys, i64 %start
  call void @settle(ptr %own_words, ptr %own_keys, i64 %length, i64 %mask)
  %next_r = add i64 %r, 1
  %more = icmp slt i64 %next_r, %rows
  br i1 %more, label %row, label %done
done:
  ret void
}

define internal void @settle(ptr %words, ptr %keys, i64 %length, i64 %mask) {
entry:
  br label %head
head:
  %k = phi i64 [0, %entry], [%second, %look], [%end, %sort]
  %second = add i64 %k, 1
  %more = icmp slt i64 %second, %length
  br i1 %more, label %look, label %done
look:
  %run = getelementptr i64, ptr %words, i64 %k
  %second_at = getelementptr i64, ptr %words, i64 %second
  %leader = load i64, ptr %run
  %follower = load i64, ptr %second_at
  %change = xor i64 %leader, %follower
  %tied = icmp ule i64 %change, %mask
  br i1 %tied, label %rewrite, label %head
rewrite:
  %j = phi i64 [%k, %look], [%end, %peek]
  %at = getelementptr i64, ptr %words, i64 %j
  %word = load i64, ptr %at
  %position = and i64 %word, %mask
  %key_at = getelementptr i64, ptr %keys, i64 %position
  %key = load i64, ptr %key_at
  %bottom = and i64 %key, 4294967295
  %raised = shl i64 %bottom, 31
  %new = or i64 %raised, %position
  store i64 %new, ptr %at
  %end = add i64 %j, 1
  %inside = icmp slt i64 %end, %length
  br i1 %inside, label %peek, label %sort
peek:
  %next_at = getelementptr i64, ptr %words, i64 %end
  %next = load i64, ptr %next_at
  %next_change = xor i64 %leader, %next
  %still_tied = icmp ule i64 %next_change, %mask
  br i1 %still_tied, label %rewrite, label %sort
sort:
  %count = sub i64 %end, %k
  call void @sort.i64(ptr %run, i64 %count)
  br label %head
done:
  ret void
}
