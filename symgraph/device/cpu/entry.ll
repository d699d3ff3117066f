; The Python entry point of a plan: it reads array headers, makes the outputs and runs the table, all natively.
;
; `self` is a tuple: the address of a descriptor, a callable that raises a failed check, then whatever must stay alive.
; The descriptor's words:
;   0 table   1 frame length   2 arena bytes   3 whether to release the GIL   4 arrays   5 given slots   6 outputs
;   7 the frame to start from   8 where its given slots are   9 where its outputs are
;   10 for each array, a layout to insist on, or 0: dtype, rank, the shape, the strides
;   11 for each output: dtype, rank, the input that it overwrites or -1, the shape
;   12 whether to trust the arrays, rather than compare them with their layouts
; An ndarray's words: 1 type, 2 data, 3 rank, 4 shape, 5 strides, 7 dtype, 8 flags.

@PyArray_Type = external global i8
@_Py_NoneStruct = external global i8
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyErr_NoMemory()
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)

@three_integers = internal constant [4 x i8] c"LLL\00"

; One arena is kept between calls, so that its pages stay mapped. Its first word is its size. The GIL guards it.
@spare_arena = internal global ptr null

define void @release_arena() {
  %arena = load ptr, ptr @spare_arena
  store ptr null, ptr @spare_arena
  call void @PyMem_RawFree(ptr %arena)
  ret void
}

define internal ptr @take_arena(i64 %bytes) {
entry:
  %spare = load ptr, ptr @spare_arena
  %none = icmp eq ptr %spare, null
  br i1 %none, label %allocate, label %measure
measure:
  %size = load i64, ptr %spare
  %enough = icmp uge i64 %size, %bytes
  br i1 %enough, label %reuse, label %allocate
reuse:
  store ptr null, ptr @spare_arena
  ret ptr %spare
allocate:
  call void @release_arena()
  %padded = add i64 %bytes, 128
  %arena = call ptr @PyMem_RawMalloc(i64 %padded)
  %failed = icmp eq ptr %arena, null
  br i1 %failed, label %done, label %label
label:
  store i64 %bytes, ptr %arena
  br label %done
done:
  ret ptr %arena
}

define internal i1 @has_layout(ptr %array, ptr %layout) {
entry:
  %type = pointer %array, 1
  %is_array = icmp eq ptr %type, @PyArray_Type
  br i1 %is_array, label %header, label %no
header:
  %dtype = word %array, 7
  %wanted_dtype = word %layout, 0
  %same_dtype = icmp eq i64 %dtype, %wanted_dtype
  %rank_word = word %array, 3
  %rank = and i64 %rank_word, 4294967295
  %wanted_rank = word %layout, 1
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %flags = word %array, 8
  %aligned_flag = and i64 %flags, 256
  %aligned = icmp ne i64 %aligned_flag, 0
  %both = and i1 %same_dtype, %same_rank
  %all = and i1 %both, %aligned
  %shape = pointer %array, 4
  %strides = pointer %array, 5
  %wanted_shape = getelementptr i64, ptr %layout, i64 2
  %wanted_strides = getelementptr i64, ptr %wanted_shape, i64 %rank
  br i1 %all, label %head, label %no
head:
  %axis = phi i64 [0, %header], [%next, %compare]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %compare, label %yes
compare:
  %size = word %shape, %axis
  %wanted_size = word %wanted_shape, %axis
  %stride = word %strides, %axis
  %wanted_stride = word %wanted_strides, %axis
  %same_size = icmp eq i64 %size, %wanted_size
  %same_stride = icmp eq i64 %stride, %wanted_stride
  %same = and i1 %same_size, %same_stride
  %next = add i64 %axis, 1
  br i1 %same, label %head, label %no
yes:
  ret i1 true
no:
  ret i1 false
}

; Puts each array's address in the frame. False if one has another layout.
define internal i1 @read_inputs(ptr %descriptor, ptr %arguments, ptr %frame) {
entry:
  %count = word %descriptor, 4
  %layouts = pointer %descriptor, 10
  %trust = word %descriptor, 12
  %trusted = icmp ne i64 %trust, 0
  %bases = getelementptr i64, ptr %frame, i64 6
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %take], [%next, %fetch]
  %next = add i64 %k, 1
  %more = icmp ult i64 %k, %count
  br i1 %more, label %fetch, label %yes
fetch:
  %array = pointer %arguments, %k
  %layout = pointer %layouts, %k
  %unused = icmp eq ptr %layout, null
  br i1 %unused, label %head, label %used
used:
  br i1 %trusted, label %take, label %compare
compare:
  %matches = call i1 @has_layout(ptr %array, ptr %layout)
  br i1 %matches, label %take, label %no
take:
  %data = word %array, 2
  %base = getelementptr i64, ptr %bases, i64 %k
  store i64 %data, ptr %base
  br label %head
yes:
  ret i1 true
no:
  ret i1 false
}

define internal void @read_slots(ptr %descriptor, ptr %arguments, ptr %frame) {
entry:
  %arrays = word %descriptor, 4
  %count = word %descriptor, 5
  %first = word %descriptor, 8
  %numbers = getelementptr ptr, ptr %arguments, i64 %arrays
  %slots = getelementptr i64, ptr %frame, i64 %first
  br label %head
head:
  %k = phi i64 [0, %entry], [%next, %take]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %take, label %done
take:
  %number = pointer %numbers, %k
  %value = call i64 @PyLong_AsLongLong(ptr %number)
  %slot = getelementptr i64, ptr %slots, i64 %k
  store i64 %value, ptr %slot
  %next = add i64 %k, 1
  br label %head
done:
  ret void
}

; The list of outputs, with their addresses put in the frame. Null, with an exception set, if memory runs out.
define internal ptr @make_outputs(ptr %descriptor, ptr %arguments, ptr %frame) {
entry:
  %count = word %descriptor, 6
  %first = word %descriptor, 9
  %specs = pointer %descriptor, 11
  %bases = getelementptr i64, ptr %frame, i64 %first
  %list = call ptr @PyList_New(i64 %count)
  %no_list = icmp eq ptr %list, null
  br i1 %no_list, label %failed, label %head
head:
  %k = phi i64 [0, %entry], [%next, %keep]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %fetch, label %done
fetch:
  %spec = pointer %specs, %k
  %input = word %spec, 2
  %fresh = icmp slt i64 %input, 0
  br i1 %fresh, label %allocate, label %reuse
reuse:
  %old = pointer %arguments, %input
  call void @Py_IncRef(ptr %old)
  br label %keep
allocate:
  %dtype = pointer %spec, 0
  %rank_word = word %spec, 1
  %rank = trunc i64 %rank_word to i32
  %shape = getelementptr i64, ptr %spec, i64 3
  call void @Py_IncRef(ptr %dtype)
  %new = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null,
                                        i32 0, ptr null)
  %no_array = icmp eq ptr %new, null
  br i1 %no_array, label %failed, label %keep
keep:
  %array = phi ptr [%old, %reuse], [%new, %allocate]
  %status = call i32 @PyList_SetItem(ptr %list, i64 %k, ptr %array)
  %data = word %array, 2
  %base = getelementptr i64, ptr %bases, i64 %k
  store i64 %data, ptr %base
  %next = add i64 %k, 1
  br label %head
failed:
  call void @Py_DecRef(ptr %list)
  ret ptr null
done:
  ret ptr %list
}

; METH_FASTCALL: the arrays, then the given slots. Returns the list of outputs, or None for any other layout.
define ptr @enter(ptr %self, ptr %arguments, i64 %given) {
entry:
  %number = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %address = call i64 @PyLong_AsLongLong(ptr %number)
  %descriptor = inttoptr i64 %address to ptr
  %length = word %descriptor, 1
  %frame = alloca i64, i64 %length
  %start = pointer %descriptor, 7
  %bytes = mul i64 %length, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr %start, i64 %bytes, i1 false)
  %arrays = word %descriptor, 4
  %slots = word %descriptor, 5
  %expected = add i64 %arrays, %slots
  %counted = icmp eq i64 %given, %expected
  br i1 %counted, label %inputs, label %decline
inputs:
  %fits = call i1 @read_inputs(ptr %descriptor, ptr %arguments, ptr %frame)
  br i1 %fits, label %outputs, label %decline
decline:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
outputs:
  call void @read_slots(ptr %descriptor, ptr %arguments, ptr %frame)
  %list = call ptr @make_outputs(ptr %descriptor, ptr %arguments, ptr %frame)
  %no_list = icmp eq ptr %list, null
  br i1 %no_list, label %failed, label %space
space:
  %arena_bytes = word %descriptor, 2
  %arena = call ptr @take_arena(i64 %arena_bytes)
  %no_arena = icmp eq ptr %arena, null
  br i1 %no_arena, label %no_memory, label %run
no_memory:
  %nothing = call ptr @PyErr_NoMemory()
  br label %failed
run:
  %raw = ptrtoint ptr %arena to i64
  %past_label = add i64 %raw, 71
  %aligned = and i64 %past_label, -64
  %arena_base = getelementptr i64, ptr %frame, i64 5
  store i64 %aligned, ptr %arena_base
  %table = pointer %descriptor, 0
  %release = word %descriptor, 3
  %long = icmp ne i64 %release, 0
  br i1 %long, label %without_gil, label %with_gil
with_gil:
  call void @run_table(ptr %table, ptr %frame)
  br label %ran
without_gil:
  %state = call ptr @PyEval_SaveThread()
  %saved = getelementptr i64, ptr %frame, i64 4
  store ptr %state, ptr %saved
  call void @run_table(ptr %table, ptr %frame)
  call void @PyEval_RestoreThread(ptr %state)
  br label %ran
ran:
  call void @release_arena()
  store ptr %arena, ptr @spare_arena
  %code = word %frame, 1
  switch i64 %code, label %check_failed [i64 0, label %done  i64 -1, label %failed]
check_failed:
  %raise = call ptr @PyTuple_GetItem(ptr %self, i64 1)
  %first = word %frame, 2
  %second = word %frame, 3
  %never = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %raise, ptr @three_integers, i64 %code, i64 %first,
                                                           i64 %second)
  br label %failed
failed:
  call void @Py_DecRef(ptr %list)
  ret ptr null
done:
  ret ptr %list
}
