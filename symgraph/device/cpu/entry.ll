; The Python entry point of a plan: it reads array headers, makes the outputs and runs the table, all natively.
;
; layouts.py describes the structures, and commands.ll the shorthand.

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
  %padded = add i64 %bytes, 128  ; room for that word, and to align what follows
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
  %type = pointer %array, $NumpyHeader.type
  %is_array = icmp eq ptr %type, @PyArray_Type
  br i1 %is_array, label %header, label %no
header:
  %dtype = word %array, $NumpyHeader.dtype
  %wanted_dtype = word %layout, $InputWords.dtype
  %same_dtype = icmp eq i64 %dtype, %wanted_dtype
  %rank_word = word %array, $NumpyHeader.rank
  %rank = and i64 %rank_word, 4294967295  ; the low half
  %wanted_rank = word %layout, $InputWords.rank
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %flags = word %array, $NumpyHeader.flags
  %aligned_flag = and i64 %flags, 256  ; NPY_ARRAY_ALIGNED
  %aligned = icmp ne i64 %aligned_flag, 0
  %both = and i1 %same_dtype, %same_rank
  %all = and i1 %both, %aligned
  %shape = pointer %array, $NumpyHeader.shape
  %strides = pointer %array, $NumpyHeader.strides
  %wanted_shape = getelementptr i64, ptr %layout, i64 $len(InputWords)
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
  %count = word %descriptor, $Descriptor.input_count
  %layouts = pointer %descriptor, $Descriptor.inputs
  %trust = word %descriptor, $Descriptor.trusts_inputs
  %trusted = icmp ne i64 %trust, 0
  %bases = getelementptr i64, ptr %frame, i64 $len(FrameWords)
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
  %data = word %array, $NumpyHeader.data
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
  %arrays = word %descriptor, $Descriptor.input_count
  %count = word %descriptor, $Descriptor.slot_count
  %first = word %descriptor, $Descriptor.first_slot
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
  %count = word %descriptor, $Descriptor.output_count
  %first = word %descriptor, $Descriptor.first_output
  %specs = pointer %descriptor, $Descriptor.outputs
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
  %input = word %spec, $OutputWords.reuses
  %fresh = icmp eq i64 %input, $NOWHERE
  br i1 %fresh, label %allocate, label %reuse
reuse:
  %old = pointer %arguments, %input
  call void @Py_IncRef(ptr %old)
  br label %keep
allocate:
  %dtype = pointer %spec, $OutputWords.dtype
  %rank_word = word %spec, $OutputWords.rank
  %rank = trunc i64 %rank_word to i32
  %shape = getelementptr i64, ptr %spec, i64 $len(OutputWords)
  call void @Py_IncRef(ptr %dtype)
  %new = call ptr @PyArray_NewFromDescr(ptr @PyArray_Type, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null,
                                        i32 0, ptr null)
  %no_array = icmp eq ptr %new, null
  br i1 %no_array, label %failed, label %keep
keep:
  %array = phi ptr [%old, %reuse], [%new, %allocate]
  %status = call i32 @PyList_SetItem(ptr %list, i64 %k, ptr %array)
  %data = word %array, $NumpyHeader.data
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

; METH_FASTCALL, on a Closure: the arrays, then any unknowns of a sheet, then the given slots.
; Returns the list of outputs, or None for any other layout.
define ptr @enter(ptr %self, ptr %arguments, i64 %given) {
entry:
  %number = call ptr @PyTuple_GetItem(ptr %self, i64 $Closure.descriptor)
  %address = call i64 @PyLong_AsLongLong(ptr %number)
  %descriptor = inttoptr i64 %address to ptr
  %length = word %descriptor, $Descriptor.frame_length
  %frame = alloca i64, i64 %length
  %start = pointer %descriptor, $Descriptor.frame
  %bytes = mul i64 %length, $WORD
  call void @llvm.memcpy.p0.p0.i64(ptr %frame, ptr %start, i64 %bytes, i1 false)
  %arrays = word %descriptor, $Descriptor.input_count
  %slots = word %descriptor, $Descriptor.slot_count
  %expected = add i64 %arrays, %slots
  %counted = icmp eq i64 %given, %expected
  br i1 %counted, label %inputs, label %decline
inputs:
  %fits = call i1 @read_inputs(ptr %descriptor, ptr %arguments, ptr %frame)
  br i1 %fits, label %numbers, label %decline
numbers:
  call void @read_slots(ptr %descriptor, ptr %arguments, ptr %frame)
  %sheet = pointer %descriptor, $Descriptor.sheet
  %fixed = icmp eq ptr %sheet, null
  br i1 %fixed, label %outputs, label %formulas
formulas:
  %resize = pointer %descriptor, $Descriptor.resize
  call void %resize(ptr %sheet, ptr %frame)
  %verdict = word %sheet, $SheetWords.fits
  %in_class = icmp ne i64 %verdict, 0
  br i1 %in_class, label %outputs, label %decline
decline:
  call void @Py_IncRef(ptr @_Py_NoneStruct)
  ret ptr @_Py_NoneStruct
outputs:
  %list = call ptr @make_outputs(ptr %descriptor, ptr %arguments, ptr %frame)
  %no_list = icmp eq ptr %list, null
  br i1 %no_list, label %failed, label %space
space:
  %arena_bytes = word %descriptor, $Descriptor.arena_bytes
  %arena = call ptr @take_arena(i64 %arena_bytes)
  %no_arena = icmp eq ptr %arena, null
  br i1 %no_arena, label %no_memory, label %run
no_memory:
  %nothing = call ptr @PyErr_NoMemory()
  br label %failed
run:
  %raw = ptrtoint ptr %arena to i64
  %past_label = add i64 %raw, 71  ; the first multiple of 64 after the word that holds its size
  %aligned = and i64 %past_label, -64
  %arena_base = getelementptr i64, ptr %frame, i64 $FrameWords.arena
  store i64 %aligned, ptr %arena_base
  %table = pointer %descriptor, $Descriptor.table
  %release = word %descriptor, $Descriptor.releases_gil
  %long = icmp ne i64 %release, 0
  br i1 %long, label %without_gil, label %with_gil
with_gil:
  call void @run_table(ptr %table, ptr %frame)
  br label %ran
without_gil:
  %state = call ptr @PyEval_SaveThread()
  %saved = getelementptr i64, ptr %frame, i64 $FrameWords.thread_state
  store ptr %state, ptr %saved
  call void @run_table(ptr %table, ptr %frame)
  call void @PyEval_RestoreThread(ptr %state)
  br label %ran
ran:
  %code = word %frame, $FrameWords.error
  %restores = pointer %descriptor, $Descriptor.restores
  %has_failed = icmp ne i64 %code, 0
  %can_restore = icmp ne ptr %restores, null
  %must_restore = and i1 %has_failed, %can_restore
  br i1 %must_restore, label %restore, label %finish
restore:
  %error = getelementptr i64, ptr %frame, i64 $FrameWords.error
  store i64 0, ptr %error
  call void @run_table(ptr %restores, ptr %frame)
  br label %finish
finish:
  call void @release_arena()
  store ptr %arena, ptr @spare_arena
  switch i64 %code, label %check_failed [i64 0, label %done  i64 $INTERRUPTED, label %failed]
check_failed:
  %raise = call ptr @PyTuple_GetItem(ptr %self, i64 $Closure.fail)
  %first = word %frame, $FrameWords.first_value
  %second = word %frame, $FrameWords.second_value
  %never = call ptr (ptr, ptr, ...) @PyObject_CallFunction(ptr %raise, ptr @three_integers, i64 %code, i64 %first,
                                                           i64 %second)
  br label %failed
failed:
  call void @Py_DecRef(ptr %list)
  ret ptr null
done:
  ret ptr %list
}
