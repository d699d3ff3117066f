; Walks a table of commands, and spreads large ones over a pool of threads.
;
; layouts.py describes the structures, and gives a number to each name that starts with a dollar sign.
; runtime.py expands three shorthands. `%x = word %p, k` and `%x = pointer %p, k` load p[k].
; `call_with %f, %p` calls f on as many words of p as a foreign function may take.

declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @yield_core()
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare i64 @llvm.smin.i64(i64, i64)

; The one job that the pool is running. A thread owns chunk c once it has swapped @open[c] from 1 to 0, and only
; then reads the job, which cannot end before that chunk does. Three pairs of a release and an acquire order all
; plain memory, on ARM as on x86: @open brings the job and its inputs to a worker, @unfinished brings the results
; back, and @busy hands the pool, with @started and @locks, from one caller to the next. What a worker reads before
; it owns a chunk may be stale, and only decides where it looks.
@busy = internal global i64 0, align 64
@command = internal global ptr null
@frame = internal global ptr null
@chunks = internal global i64 0
@threads = internal global i64 1
@started = internal global i64 1
@generation = internal global i64 0, align 64
@unfinished = internal global i64 0, align 64
@open = internal global [$MAX_CHUNKS x i64] zeroinitializer, align 64
@locks = internal global [$MAX_THREADS x ptr] zeroinitializer
@asleep = internal global [$MAX_THREADS x i64] zeroinitializer, align 64
@seated = internal global i64 0, align 64  ; threads inside foreign functions that have only so many seats

define internal void @run_chunk(ptr %command, ptr %frame, i64 %chunk) {
  %function = pointer %command, $EntryWords.function
  %words = pointer %command, $EntryWords.words
  %extent = word %command, $EntryWords.extent
  %step = word %command, $EntryWords.step
  %begin = mul i64 %chunk, %step
  %past = add i64 %begin, %step
  %end = call i64 @llvm.smin.i64(i64 %past, i64 %extent)
  call void %function(ptr %words, ptr %frame, i64 %begin, i64 %end, i64 %chunk)
  ret void
}

; Each thread starts at its own share of the chunks, which keeps its data in its cache from command to command.
define internal void @take_chunks(i64 %thread) {
entry:
  %chunks = load atomic i64, ptr @chunks acquire, align 8
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %scaled = mul i64 %thread, %chunks
  %first = udiv i64 %scaled, %threads
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %onward]
  %more = icmp ult i64 %k, %chunks
  br i1 %more, label %try, label %done
try:
  %moved = add i64 %first, %k
  %chunk = urem i64 %moved, %chunks
  %flag = getelementptr i64, ptr @open, i64 %chunk
  %was = atomicrmw xchg ptr %flag, i64 0 acq_rel
  %mine = icmp ne i64 %was, 0
  br i1 %mine, label %work, label %onward
work:
  %command = load ptr, ptr @command
  %frame = load ptr, ptr @frame
  call void @run_chunk(ptr %command, ptr %frame, i64 %chunk)
  %left = atomicrmw sub ptr @unfinished, i64 1 release
  br label %onward
onward:
  %next = add i64 %k, 1
  br label %head
done:
  ret void
}

; One turn of a spin. Now and then it yields, in case the thread that it waits for needs this very core.
define internal void @wait(i64 %spins) {
entry:
  call void @pause()
  %phase = and i64 %spins, 127
  %due = icmp eq i64 %phase, 127
  br i1 %due, label %yield, label %done
yield:
  %status = call i32 @yield_core()
  br label %done
done:
  ret void
}

; A worker spins for a moment after each job, since another usually follows, and then sleeps on its lock.
; It sets its flag and then reads @generation, and `spread` does the reverse, so at least one of them sees the other.
; Whoever clears the flag has the say: if that is the caller, it releases the lock, and the worker must take that.
define internal void @worker(ptr %argument) {
entry:
  %thread = ptrtoint ptr %argument to i64
  %lock = pointer @locks, %thread
  %asleep = getelementptr i64, ptr @asleep, i64 %thread
  br label %work
work:
  %seen = load atomic i64, ptr @generation acquire, align 8
  %threads = load atomic i64, ptr @threads monotonic, align 8
  %wanted = icmp ult i64 %thread, %threads
  br i1 %wanted, label %help, label %sleep
help:
  call void @take_chunks(i64 %thread)
  br label %spin
spin:
  %spins = phi i64 [0, %help], [%next, %wait]
  %now = load atomic i64, ptr @generation acquire, align 8
  %news = icmp ne i64 %now, %seen
  br i1 %news, label %work, label %wait
wait:
  call void @wait(i64 %spins)
  %next = add i64 %spins, 1
  %patient = icmp ult i64 %next, 12000
  br i1 %patient, label %spin, label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %latest = load atomic i64, ptr @generation seq_cst, align 8
  %missed = icmp ne i64 %latest, %seen
  br i1 %missed, label %retract, label %block
retract:
  %flag = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %unnoticed = icmp ne i64 %flag, 0
  br i1 %unnoticed, label %work, label %block
block:
  %woken = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %work
}

define internal void @wake_workers() {
entry:
  %threads = load atomic i64, ptr @threads monotonic, align 8
  br label %head
head:
  %thread = phi i64 [1, %entry], [%next, %onward]
  %more = icmp ult i64 %thread, %threads
  br i1 %more, label %look, label %done
look:
  %slot = getelementptr ptr, ptr @locks, i64 %thread
  %started = load i64, ptr @started
  %exists = icmp ult i64 %thread, %started
  br i1 %exists, label %poke, label %start
start:
  %new = call ptr @PyThread_allocate_lock()
  %held = call i32 @PyThread_acquire_lock(ptr %new, i32 1)
  store ptr %new, ptr %slot
  %argument = inttoptr i64 %thread to ptr
  %identity = call i64 @PyThread_start_new_thread(ptr @worker, ptr %argument)
  %count = add i64 %thread, 1
  store i64 %count, ptr @started
  br label %onward
poke:
  %asleep = getelementptr i64, ptr @asleep, i64 %thread
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %sleeping = icmp ne i64 %was, 0
  br i1 %sleeping, label %wake, label %onward
wake:
  %lock = load ptr, ptr %slot
  call void @PyThread_release_lock(ptr %lock)
  br label %onward
onward:
  %next = add i64 %thread, 1
  br label %head
done:
  ret void
}

define internal void @spread(ptr %command, ptr %frame, i64 %chunks) {
entry:
  %taken = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %taken, 0
  br i1 %free, label %publish, label %alone
alone:  ; another call has the pool
  %own = phi i64 [0, %entry], [%own_next, %alone]
  call void @run_chunk(ptr %command, ptr %frame, i64 %own)
  %own_next = add i64 %own, 1
  %own_more = icmp ult i64 %own_next, %chunks
  br i1 %own_more, label %alone, label %done
publish:
  store ptr %command, ptr @command
  store ptr %frame, ptr @frame
  store atomic i64 %chunks, ptr @unfinished monotonic, align 8
  store atomic i64 %chunks, ptr @chunks release, align 8
  br label %offer
offer:
  %chunk = phi i64 [0, %publish], [%next, %offer]
  %flag = getelementptr i64, ptr @open, i64 %chunk
  store atomic i64 1, ptr %flag release, align 8
  %next = add i64 %chunk, 1
  %more = icmp ult i64 %next, %chunks
  br i1 %more, label %offer, label %work
work:
  %old = atomicrmw add ptr @generation, i64 1 seq_cst
  call void @wake_workers()
  call void @take_chunks(i64 0)
  br label %join
join:
  %spins = phi i64 [0, %work], [%spun, %wait]
  %left = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %release, label %wait
wait:
  call void @wait(i64 %spins)
  %spun = add i64 %spins, 1
  br label %join
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %done
done:
  ret void
}

define void @set_threads(i64 %threads) {
  store atomic i64 %threads, ptr @threads monotonic, align 8
  ret void
}

; A forked child has none of the workers.
define void @forget_workers() {
  store i64 0, ptr @busy
  store i64 1, ptr @started
  store i64 0, ptr @seated
  store [$MAX_CHUNKS x i64] zeroinitializer, ptr @open
  store [$MAX_THREADS x i64] zeroinitializer, ptr @asleep
  ret void
}

; Stops at the first command that sets the error.
define void @run_table(ptr %table, ptr %frame) {
entry:
  %count = word %table, $ListWords.length
  %first = getelementptr i64, ptr %table, i64 $len(ListWords)
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %onward]
  %error = word %frame, $FrameWords.error
  %fine = icmp eq i64 %error, 0
  %more = icmp ult i64 %k, %count
  %go = and i1 %fine, %more
  br i1 %go, label %fetch, label %done
fetch:
  %command = getelementptr [$len(EntryWords) x i64], ptr %first, i64 %k
  %extent = word %command, $EntryWords.extent
  %step = word %command, $EntryWords.step
  %whole = icmp sge i64 %step, %extent
  br i1 %whole, label %direct, label %parallel
direct:
  call void @run_chunk(ptr %command, ptr %frame, i64 0)
  br label %onward
parallel:
  %last_row = sub i64 %extent, 1
  %last_chunk = udiv i64 %last_row, %step
  %chunks = add i64 %last_chunk, 1
  call void @spread(ptr %command, ptr %frame, i64 %chunks)
  br label %onward
onward:
  %next = add i64 %k, 1
  br label %head
done:
  ret void
}

; `pairs` is a list of AdvanceWords: add `times` each amount to its slot.
define internal void @advance(ptr %pairs, ptr %frame, i64 %times) {
entry:
  %count = word %pairs, $ListWords.length
  %first = getelementptr i64, ptr %pairs, i64 $len(ListWords)
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %add]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %add, label %done
add:
  %pair = getelementptr [$len(AdvanceWords) x i64], ptr %first, i64 %k
  %slot = word %pair, $AdvanceWords.slot
  %amount = word %pair, $AdvanceWords.amount
  %at = getelementptr i64, ptr %frame, i64 %slot
  %old = load i64, ptr %at
  %change = mul i64 %amount, %times
  %new = add i64 %old, %change
  store i64 %new, ptr %at
  %next = add i64 %k, 1
  br label %head
done:
  ret void
}

; Sets the error if a signal handler raised, as that of Ctrl-C does.
define void @poll_signals(ptr %words, ptr %frame, i64 %begin, i64 %end, i64 %chunk) {
entry:
  %state = pointer %frame, $FrameWords.thread_state
  call void @PyEval_RestoreThread(ptr %state)
  %status = call i32 @PyErr_CheckSignals()
  %again = call ptr @PyEval_SaveThread()
  %raised = icmp ne i32 %status, 0
  br i1 %raised, label %stop, label %done
stop:
  %error = getelementptr i64, ptr %frame, i64 $FrameWords.error
  store i64 $INTERRUPTED, ptr %error
  br label %done
done:
  ret void
}

; A loop. It leaves the slots as it found them.
define void @repeat(ptr %words, ptr %frame, i64 %begin, i64 %count, i64 %chunk) {
entry:
  %body = pointer %words, $RepeatWords.table
  %patience = word %words, $RepeatWords.patience
  %base = word %words, $RepeatWords.stop_base
  %origin = pointer %frame, %base
  %offset = word %words, $RepeatWords.stop_offset
  %flag = getelementptr i8, ptr %origin, i64 %offset
  %pairs = getelementptr i64, ptr %words, i64 $len(RepeatWords)
  %at_first = load i8, ptr %flag
  %is_skipped = icmp ne i8 %at_first, 0
  br i1 %is_skipped, label %skipped, label %step
skipped:
  ret void
step:
  %k = phi i64 [0, %entry], [%next, %onward]
  %fuel = phi i64 [%patience, %entry], [%fuel_left, %onward]
  call void @run_table(ptr %body, ptr %frame)
  call void @advance(ptr %pairs, ptr %frame, i64 1)
  %next = add i64 %k, 1
  %burnt = sub i64 %fuel, 1
  %due = icmp eq i64 %burnt, 0
  br i1 %due, label %poll, label %onward
poll:
  call void @poll_signals(ptr null, ptr %frame, i64 0, i64 0, i64 0)
  br label %onward
onward:
  %fuel_left = select i1 %due, i64 %patience, i64 %burnt
  %stop = load i8, ptr %flag
  %wide_stop = zext i8 %stop to i64
  %error = word %frame, $FrameWords.error
  %reason = or i64 %wide_stop, %error
  %fine = icmp eq i64 %reason, 0
  %more = icmp slt i64 %next, %count
  %go = and i1 %fine, %more
  br i1 %go, label %step, label %done
done:
  %back = sub i64 0, %next
  call void @advance(ptr %pairs, ptr %frame, i64 %back)
  ret void
}

; One run of a parallel loop, on a frame of its own.
define void @share(ptr %words, ptr %shared, i64 %begin, i64 %end, i64 %chunk) {
  %body = pointer %words, $ShareWords.table
  %length = word %words, $ShareWords.frame_length
  %pairs = getelementptr i64, ptr %words, i64 $len(ShareWords)
  %frame = alloca i64, i64 %length
  %bytes = mul i64 %length, $WORD
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr %shared, i64 %bytes, i1 false)
  call void @advance(ptr %pairs, ptr %frame, i64 %begin)
  call void @run_table(ptr %body, ptr %frame)
  ret void
}

; A chain: a tile of rows goes through every kernel before the next tile starts.
; The slots are set so that each tile of a private buffer lands in this chunk's own space.
define void @chain(ptr %words, ptr %shared, i64 %begin, i64 %end, i64 %chunk) {
entry:
  %table = pointer %words, $ChainWords.table
  %tile = word %words, $ChainWords.tile_rows
  %length = word %words, $ChainWords.frame_length
  %pairs = getelementptr i64, ptr %words, i64 $len(ChainWords)
  %count = word %table, $ListWords.length
  %first = getelementptr i64, ptr %table, i64 $len(ListWords)
  %frame = alloca i64, i64 %length
  %bytes = mul i64 %length, $WORD
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr %shared, i64 %bytes, i1 false)
  %error = getelementptr i64, ptr %frame, i64 $FrameWords.error
  store i64 0, ptr %error  ; the copy may hold half of another chunk's report
  %own_row = mul i64 %chunk, %tile
  %shift = sub i64 %own_row, %begin
  call void @advance(ptr %pairs, ptr %frame, i64 %shift)
  %back = sub i64 0, %tile
  br label %rows
rows:
  %row = phi i64 [%begin, %entry], [%past, %tile_done]
  %past = add i64 %row, %tile
  %last = call i64 @llvm.smin.i64(i64 %past, i64 %end)
  br label %kernel
kernel:
  %k = phi i64 [0, %rows], [%next, %kernel]
  %command = getelementptr [$len(EntryWords) x i64], ptr %first, i64 %k
  %function = pointer %command, $EntryWords.function
  %own_words = pointer %command, $EntryWords.words
  %scale = word %command, $EntryWords.extent
  %from = mul i64 %row, %scale
  %to = mul i64 %last, %scale
  call void %function(ptr %own_words, ptr %frame, i64 %from, i64 %to, i64 %chunk)
  %next = add i64 %k, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %kernel, label %tile_done
tile_done:
  call void @advance(ptr %pairs, ptr %frame, i64 %back)
  %more_rows = icmp slt i64 %past, %end
  br i1 %more_rows, label %rows, label %finish
finish:
  %code = load i64, ptr %error
  %failed = icmp ne i64 %code, 0
  br i1 %failed, label %report, label %done
report:
  %target = getelementptr i64, ptr %shared, i64 $FrameWords.error
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %error, i64 $ERROR_BYTES, i1 false)
  br label %done
done:
  ret void
}

; Runs one table if a float is finite and not zero, and otherwise another.
define void @if_ordinary(ptr %words, ptr %frame, i64 %begin, i64 %end, i64 %chunk) {
entry:
  %float = getelementptr i64, ptr %words, i64 $len(IfOrdinaryWords)
  %base = word %float, $AddressWords.base
  %slot = word %float, $AddressWords.slot
  %size = word %float, $AddressWords.item_size
  %offset = word %float, $AddressWords.offset
  %origin = pointer %frame, %base
  %elements = word %frame, %slot
  %bytes = mul i64 %elements, %size
  %distance = add i64 %bytes, %offset
  %address = getelementptr i8, ptr %origin, i64 %distance
  %is_single = icmp eq i64 %size, 4
  br i1 %is_single, label %single, label %double
single:
  %narrow = load float, ptr %address
  %widened = fpext float %narrow to double
  br label %choose
double:
  %wide = load double, ptr %address
  br label %choose
choose:
  %value = phi double [%widened, %single], [%wide, %double]
  %difference = fsub double %value, %value
  %finite = fcmp oeq double %difference, 0.0
  %nonzero = fcmp one double %value, 0.0
  %ordinary = and i1 %finite, %nonzero
  %usual = pointer %words, $IfOrdinaryWords.usual
  %unusual = pointer %words, $IfOrdinaryWords.unusual
  %table = select i1 %ordinary, ptr %usual, ptr %unusual
  call void @run_table(ptr %table, ptr %frame)
  ret void
}

; Waits until fewer than `seats` threads are seated, and joins them.
define internal void @take_seat(i64 %seats) {
entry:
  br label %look
look:
  %spins = phi i64 [0, %entry], [%spins, %try], [%next, %wait]
  %taken = load atomic i64, ptr @seated monotonic, align 8
  %free = icmp ult i64 %taken, %seats
  br i1 %free, label %try, label %wait
try:
  %more = add i64 %taken, 1
  %outcome = cmpxchg ptr @seated, i64 %taken, i64 %more acquire monotonic
  %won = extractvalue {i64, i1} %outcome, 1
  br i1 %won, label %done, label %look
wait:
  call void @wait(i64 %spins)
  %next = add i64 %spins, 1
  br label %look
done:
  ret void
}

; Calls a C function whose arguments are each a word, such as a Fortran routine. It ignores those that it does not take.
define void @foreign(ptr %words, ptr %frame, i64 %begin, i64 %end, i64 %chunk) {
entry:
  %function = pointer %words, $ForeignWords.function
  %each_row = word %words, $ForeignWords.each_row
  %list = getelementptr i64, ptr %words, i64 $len(ForeignWords)
  %count = word %list, $ListWords.length
  %first = getelementptr i64, ptr %list, i64 $len(ListWords)
  %values = alloca [$MAX_VALUES x i64]
  %varying = alloca [$len(Varying) x i64]
  %row_at = getelementptr i64, ptr %varying, i64 $Varying.row
  %rows_at = getelementptr i64, ptr %varying, i64 $Varying.rows
  %chunk_at = getelementptr i64, ptr %varying, i64 $Varying.chunk
  %values_at = getelementptr i64, ptr %varying, i64 $Varying.values
  %rows = sub i64 %end, %begin
  store i64 %rows, ptr %rows_at
  store i64 %chunk, ptr %chunk_at
  store ptr %values, ptr %values_at
  %seats = word %words, $ForeignWords.seats
  %limited = icmp ne i64 %seats, 0
  br i1 %limited, label %sit, label %call
sit:
  call void @take_seat(i64 %seats)
  br label %call
call:
  %row = phi i64 [%begin, %entry], [%begin, %sit], [%next_row, %ready]
  store i64 %row, ptr %row_at
  br label %argument
argument:
  %k = phi i64 [0, %call], [%next, %argument]
  %spec = getelementptr [$len(AddressWords) x i64], ptr %first, i64 %k
  %base = word %spec, $AddressWords.base
  %slot = word %spec, $AddressWords.slot
  %size = word %spec, $AddressWords.item_size
  %offset = word %spec, $AddressWords.offset
  %source = word %spec, $AddressWords.source
  %scale = word %spec, $AddressWords.scale
  %origin = word %frame, %base
  %elements = word %frame, %slot
  %variable = word %varying, %source
  %bytes = mul i64 %elements, %size
  %moved = mul i64 %variable, %scale
  %sum1 = add i64 %origin, %bytes
  %sum2 = add i64 %offset, %moved
  %value = add i64 %sum1, %sum2
  %at = getelementptr i64, ptr %values, i64 %k
  store i64 %value, ptr %at
  %next = add i64 %k, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %argument, label %ready
ready:
  call_with %function, %values
  %next_row = add i64 %row, 1
  %each = icmp ne i64 %each_row, 0
  %rows_left = icmp slt i64 %next_row, %end
  %again = and i1 %each, %rows_left
  br i1 %again, label %call, label %called
called:
  br i1 %limited, label %rise, label %done
rise:
  %before = atomicrmw sub ptr @seated, i64 1 release
  br label %done
done:
  ret void
}
