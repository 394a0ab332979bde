; Runs a plan: tables of 64-bit words that say which kernels to call on what.
;
;   plan   number of arrays, number of stages, whether it is long; (slot, required flags) for each array;
;          then for each stage: chunks, number of kernels, address of its (function, operands) pairs
;   bases  the address in each slot, preceded by the flag that an index out of range raises
;
; A stage with several chunks is shared: each thread has a queue of consecutive chunks, and takes from
; the others' once its own is empty. The caller alone therefore finishes a stage if no worker turns up.
; Names in capitals are filled in by runtime.py.

%queue = type { i64, i64, i64, ptr, [12 x i64] }  ; chunks left, end of its range, asleep, lock; padded apart

@queues = internal global [$THREADS x %queue] zeroinitializer, align 128
@job = internal global { ptr, ptr } zeroinitializer, align 128  ; stage, bases
@unfinished = internal global i64 0, align 128
@busy = internal global i64 0, align 128

define internal void @run_chunk(ptr %stage, ptr %bases, i64 %chunk, i64 %thread) nounwind {
entry:
  %count.at = getelementptr i64, ptr %stage, i64 1
  %count = load i64, ptr %count.at
  %calls.at = getelementptr i64, ptr %stage, i64 2
  %calls = load ptr, ptr %calls.at
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %kernel.at = getelementptr [2 x ptr], ptr %calls, i64 %i, i64 0
  %kernel = load ptr, ptr %kernel.at
  %operands.at = getelementptr [2 x ptr], ptr %calls, i64 %i, i64 1
  %operands = load ptr, ptr %operands.at
  call void %kernel(ptr %bases, ptr %operands, i64 %chunk, i64 %thread)
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}

; The job is read only after a chunk is won, when the stage is sure to be still running.
define internal void @drain(i64 %me) nounwind {
entry:
  br label %visit
visit:
  %turn = phi i64 [0, %entry], [%turn, %work], [%turn.next, %empty]
  %ahead = add i64 %me, %turn
  %owner = urem i64 %ahead, $THREADS
  %queue = getelementptr %queue, ptr @queues, i64 %owner
  %left = atomicrmw sub ptr %queue, i64 1 acq_rel
  %won = icmp sgt i64 %left, 0
  br i1 %won, label %work, label %empty
work:
  %end.at = getelementptr i64, ptr %queue, i64 1
  %end = load i64, ptr %end.at
  %chunk = sub i64 %end, %left
  %stage = load ptr, ptr @job
  %bases = load ptr, ptr getelementptr (ptr, ptr @job, i64 1)
  call void @run_chunk(ptr %stage, ptr %bases, i64 %chunk, i64 %me)
  atomicrmw sub ptr @unfinished, i64 1 release
  br label %visit
empty:
  %turn.next = add i64 %turn, 1
  %more = icmp ult i64 %turn.next, $THREADS
  br i1 %more, label %visit, label %done
done:
  ret void
}

; A worker polls its queue for a while after each job, then sleeps on its lock.
define void @worker(i64 %me, ptr %lock) nounwind {
entry:
  %queue = getelementptr %queue, ptr @queues, i64 %me
  %asleep = getelementptr i64, ptr %queue, i64 2
  %lock.at = getelementptr i64, ptr %queue, i64 3
  store ptr %lock, ptr %lock.at
  br label %poll
poll:
  %polls = phi i64 [0, %entry], [0, %work], [%polls.next, %idle], [0, %sleep]
  %left = load atomic i64, ptr %queue monotonic, align 8
  %has.work = icmp sgt i64 %left, 0
  br i1 %has.work, label %work, label %idle
work:
  call void @drain(i64 %me)
  br label %poll
idle:
  %polls.next = add i64 %polls, 1
  %patient = icmp ult i64 %polls, $POLLS
  br i1 %patient, label %poll, label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call i32 $PyThread_acquire_lock(ptr %lock, i32 1)
  br label %poll
}

define internal void @share(ptr %stage, ptr %bases, i64 %chunks) nounwind {
entry:
  store ptr %stage, ptr @job
  store ptr %bases, ptr getelementptr (ptr, ptr @job, i64 1)
  store atomic i64 %chunks, ptr @unfinished monotonic, align 8
  br label %deal
deal:
  %thread = phi i64 [0, %entry], [%next, %dealt]
  %start = phi i64 [0, %entry], [%end, %dealt]
  %next = add i64 %thread, 1
  %scaled = mul i64 %next, %chunks
  %end = udiv i64 %scaled, $THREADS
  %queue = getelementptr %queue, ptr @queues, i64 %thread
  %end.at = getelementptr i64, ptr %queue, i64 1
  store i64 %end, ptr %end.at
  %count = sub i64 %end, %start
  store atomic i64 %count, ptr %queue release, align 8
  %asleep.at = getelementptr i64, ptr %queue, i64 2
  %asleep = load atomic i64, ptr %asleep.at acquire, align 8
  %sleeps = icmp ne i64 %asleep, 0
  br i1 %sleeps, label %wake, label %dealt
wake:
  store atomic i64 0, ptr %asleep.at seq_cst, align 8
  %lock.at = getelementptr i64, ptr %queue, i64 3
  %lock = load ptr, ptr %lock.at
  call void $PyThread_release_lock(ptr %lock)
  br label %dealt
dealt:
  %more = icmp ult i64 %next, $THREADS
  br i1 %more, label %deal, label %help
help:
  call void @drain(i64 0)
  br label %wait
wait:
  %unfinished = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %unfinished, 0
  br i1 %finished, label %done, label %wait
done:
  ret void
}

define internal void @run_stages(ptr %first, i64 %count, ptr %bases, i1 %shared) nounwind {
entry:
  br label %head
head:
  %i = phi i64 [0, %entry], [%next, %together], [%next, %alone]
  %next = add i64 %i, 1
  %more = icmp ult i64 %i, %count
  br i1 %more, label %body, label %done
body:
  %stage = getelementptr [3 x i64], ptr %first, i64 %i
  %chunks = load i64, ptr %stage
  %several = icmp ugt i64 %chunks, 1
  %share = and i1 %several, %shared
  br i1 %share, label %together, label %alone
together:
  call void @share(ptr %stage, ptr %bases, i64 %chunks)
  br label %head
alone:
  %chunk = phi i64 [0, %body], [%chunk.next, %alone]
  call void @run_chunk(ptr %stage, ptr %bases, i64 %chunk, i64 0)
  %chunk.next = add i64 %chunk, 1
  %again = icmp ult i64 %chunk.next, %chunks
  br i1 %again, label %alone, label %head
done:
  ret void
}

; run(plan, arena, *arrays), a METH_FASTCALL builtin whose arguments are all ndarrays.
; It returns True if an array's layout is not as planned or an index was out of range.
define ptr @run(ptr %self, ptr %args, i64 %nargs) nounwind {
entry:
  %plan.object = load ptr, ptr %args
  %plan.at = getelementptr i8, ptr %plan.object, i64 $DATA
  %plan = load ptr, ptr %plan.at
  %arena.object.at = getelementptr ptr, ptr %args, i64 1
  %arena.object = load ptr, ptr %arena.object.at
  %arena.at = getelementptr i8, ptr %arena.object, i64 $DATA
  %flag = load ptr, ptr %arena.at
  store i64 0, ptr %flag
  %bases = getelementptr i64, ptr %flag, i64 1
  %arrays = load i64, ptr %plan
  %stages.at = getelementptr i64, ptr %plan, i64 1
  %stages = load i64, ptr %stages.at
  %effort.at = getelementptr i64, ptr %plan, i64 2
  %effort = load i64, ptr %effort.at
  %pairs = getelementptr i64, ptr %plan, i64 3
  br label %head
head:
  %i = phi i64 [0, %entry], [%next, %array]
  %pair = getelementptr [2 x i64], ptr %pairs, i64 %i
  %more = icmp ult i64 %i, %arrays
  br i1 %more, label %array, label %ready
array:
  %next = add i64 %i, 1
  %object.at = getelementptr ptr, ptr %arena.object.at, i64 %next
  %object = load ptr, ptr %object.at
  %data.at = getelementptr i8, ptr %object, i64 $DATA
  %data = load ptr, ptr %data.at
  %slot = load i64, ptr %pair
  %base.at = getelementptr ptr, ptr %bases, i64 %slot
  store ptr %data, ptr %base.at
  %flags.at = getelementptr i8, ptr %object, i64 $FLAGS
  %flags.word = load i32, ptr %flags.at
  %flags = zext i32 %flags.word to i64
  %required.at = getelementptr i64, ptr %pair, i64 1
  %required = load i64, ptr %required.at
  %present = and i64 %flags, %required
  %fits = icmp eq i64 %present, %required
  br i1 %fits, label %head, label %done
ready:
  %is.short = icmp eq i64 %effort, 0
  br i1 %is.short, label %short, label %long
short:
  call void @run_stages(ptr %pair, i64 %stages, ptr %bases, i1 false)
  br label %ran
long:
  %state = call ptr $PyEval_SaveThread()
  %was.busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %ours = icmp eq i64 %was.busy, 0
  %may.share = icmp eq i64 %effort, 2
  %shared = and i1 %ours, %may.share
  call void @run_stages(ptr %pair, i64 %stages, ptr %bases, i1 %shared)
  br i1 %ours, label %release, label %resume
release:
  store atomic i64 0, ptr @busy release, align 8
  br label %resume
resume:
  call void $PyEval_RestoreThread(ptr %state)
  br label %ran
ran:
  %raised = load i64, ptr %flag
  br label %done
done:
  %failed = phi i64 [1, %array], [%raised, %ran]
  %result = call ptr $PyBool_FromLong(i64 %failed)
  ret ptr %result
}
