; Factorisations of one small matrix of doubles, in place. It has %n rows, each %w entries long.
; They return true if LAPACK might fail. It rounds otherwise, so a pivot that has all but cancelled is left to it.

; x[:count] -= factor * y[:count]
define internal void @subtract(ptr %x, ptr %y, i64 %count, double %factor) alwaysinline nounwind {
entry:
  %minus = fneg double %factor
  %first = insertelement <4 x double> poison, double %minus, i32 0
  %minuses = shufflevector <4 x double> %first, <4 x double> poison, <4 x i32> zeroinitializer
  %whole = and i64 %count, -4
  br label %vectors
vectors:
  %i = phi i64 [0, %entry], [%i.next, %vector]
  %has.vector = icmp slt i64 %i, %whole
  br i1 %has.vector, label %vector, label %entries
vector:
  %xs.at = getelementptr double, ptr %x, i64 %i
  %ys.at = getelementptr double, ptr %y, i64 %i
  %xs = load <4 x double>, ptr %xs.at, align 8
  %ys = load <4 x double>, ptr %ys.at, align 8
  %products = fmul <4 x double> %minuses, %ys
  %sums = fadd <4 x double> %xs, %products
  store <4 x double> %sums, ptr %xs.at, align 8
  %i.next = add i64 %i, 4
  br label %vectors
entries:
  %j = phi i64 [%whole, %vectors], [%j.next, %one]
  %has.entry = icmp slt i64 %j, %count
  br i1 %has.entry, label %one, label %done
one:
  %x.at = getelementptr double, ptr %x, i64 %j
  %y.at = getelementptr double, ptr %y, i64 %j
  %x.j = load double, ptr %x.at
  %y.j = load double, ptr %y.at
  %product = fmul double %minus, %y.j
  %sum = fadd double %x.j, %product
  store double %sum, ptr %x.at
  %j.next = add i64 %j, 1
  br label %entries
done:
  ret void
}

; x[:count] /= divisor
define internal void @divide(ptr %x, i64 %count, double %divisor) alwaysinline nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%i.next, %body]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %body, label %done
body:
  %at = getelementptr double, ptr %x, i64 %i
  %old = load double, ptr %at
  %new = fdiv double %old, %divisor
  store double %new, ptr %at
  %i.next = add i64 %i, 1
  br label %loop
done:
  ret void
}

; x[:count], y[:count] = y, -x. Negating one row leaves the determinant and the solution as they were.
define internal void @exchange(ptr %x, ptr %y, i64 %count) alwaysinline nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%i.next, %loop]
  %x.at = getelementptr double, ptr %x, i64 %i
  %y.at = getelementptr double, ptr %y, i64 %i
  %x.i = load double, ptr %x.at
  %y.i = load double, ptr %y.at
  %negated = fneg double %x.i
  store double %y.i, ptr %x.at
  store double %negated, ptr %y.at
  %i.next = add i64 %i, 1
  %more = icmp slt i64 %i.next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}

; The address of the first largest of %count entries that lie %w apart.
define internal ptr @largest(ptr %top, i64 %count, i64 %w) alwaysinline nounwind {
entry:
  br label %loop
loop:
  %left = phi i64 [%count, %entry], [%left.next, %loop]
  %at = phi ptr [%top, %entry], [%at.next, %loop]
  %best = phi ptr [%top, %entry], [%best.next, %loop]
  %most = phi double [-1.0, %entry], [%most.next, %loop]
  %value = load double, ptr %at
  %size = call double @llvm.fabs.f64(double %value)
  %wins = fcmp ugt double %size, %most
  %best.next = select i1 %wins, ptr %at, ptr %best
  %most.next = select i1 %wins, double %size, double %most
  %at.next = getelementptr double, ptr %at, i64 %w
  %left.next = sub i64 %left, 1
  %more = icmp sgt i64 %left.next, 0
  br i1 %more, label %loop, label %done
done:
  ret ptr %best.next
}

; Whether the last of %count entries, %w apart, is finite and more than %share of the largest.
define internal i1 @is_sound(ptr %top, i64 %count, i64 %w, double %last, double %share) alwaysinline nounwind {
  %best = call ptr @largest(ptr %top, i64 %count, i64 %w)
  %most = load double, ptr %best
  %ratio = fdiv double %last, %most
  %size = call double @llvm.fabs.f64(double %ratio)
  %is.sound = fcmp ogt double %size, %share
  ret i1 %is.sound
}

; Gaussian elimination with partial pivoting. The diagonal gets the pivots, and the columns from %n on the solutions.
define i1 @eliminate(ptr %a, i64 %n, i64 %w) nounwind {
entry:
  %down = add i64 %w, 1
  %sides = sub i64 %w, %n
  %up = sub i64 0, %w
  br label %column
column:
  %k = phi i64 [0, %entry], [%k.next, %column.done]
  %corner = phi ptr [%a, %entry], [%corner.next, %column.done]
  %rows = sub i64 %n, %k
  %length = sub i64 %w, %k
  %best = call ptr @largest(ptr %corner, i64 %rows, i64 %w)
  %in.place = icmp eq ptr %best, %corner
  br i1 %in.place, label %pivot.found, label %swap
swap:
  call void @exchange(ptr %corner, ptr %best, i64 %length)
  br label %pivot.found
pivot.found:
  %pivot = load double, ptr %corner
  %column.top = getelementptr double, ptr %a, i64 %k
  %k.next = add i64 %k, 1
  %is.sound = call i1 @is_sound(ptr %column.top, i64 %k.next, i64 %w, double %pivot, double 1.0e-12)
  %top = getelementptr double, ptr %corner, i64 1
  %rest = sub i64 %length, 1
  br i1 %is.sound, label %below, label %failed
below:
  %i = phi i64 [1, %pivot.found], [%i.next, %clear]
  %above = phi ptr [%corner, %pivot.found], [%head, %clear]
  %has.row = icmp slt i64 %i, %rows
  br i1 %has.row, label %clear, label %column.done
clear:
  %head = getelementptr double, ptr %above, i64 %w
  %tail = getelementptr double, ptr %head, i64 1
  %leading = load double, ptr %head
  %factor = fdiv double %leading, %pivot
  call void @subtract(ptr %tail, ptr %top, i64 %rest, double %factor)
  %i.next = add i64 %i, 1
  br label %below
column.done:
  %corner.next = getelementptr double, ptr %corner, i64 %down
  %has.column = icmp slt i64 %k.next, %n
  br i1 %has.column, label %column, label %eliminated
eliminated:
  %has.sides = icmp sgt i64 %sides, 0
  br i1 %has.sides, label %back, label %done
back:
  %r = phi i64 [%k, %eliminated], [%r.next, %back.done]
  %diagonal.offset = mul i64 %r, %down
  %diagonal = getelementptr double, ptr %a, i64 %diagonal.offset
  %gap = sub i64 %n, %r
  %solution = getelementptr double, ptr %diagonal, i64 %gap
  %divisor = load double, ptr %diagonal
  call void @divide(ptr %solution, i64 %sides, double %divisor)
  br label %higher
higher:
  %left = phi i64 [%r, %back], [%left.next, %substitute]
  %lower = phi ptr [%diagonal, %back], [%weight.at, %substitute]
  %has.higher = icmp sgt i64 %left, 0
  br i1 %has.higher, label %substitute, label %back.done
substitute:
  %weight.at = getelementptr double, ptr %lower, i64 %up
  %side = getelementptr double, ptr %weight.at, i64 %gap
  %weight = load double, ptr %weight.at
  call void @subtract(ptr %side, ptr %solution, i64 %sides, double %weight)
  %left.next = sub i64 %left, 1
  br label %higher
back.done:
  %r.next = sub i64 %r, 1
  %has.more = icmp sgt i64 %r, 0
  br i1 %has.more, label %back, label %done
done:
  ret i1 false
failed:
  ret i1 true
}

; The upper triangle becomes U, where it was UᵀU. The rest is neither read nor written.
define i1 @cholesky(ptr %a, i64 %n, i64 %w) nounwind {
entry:
  %down = add i64 %w, 1
  br label %row
row:
  %length = phi i64 [%n, %entry], [%rest, %row.done]
  %corner = phi ptr [%a, %entry], [%corner.next, %row.done]
  %square = load double, ptr %corner
  %root = call double @llvm.sqrt.f64(double %square)
  store double %root, ptr %corner
  %k = sub i64 %n, %length
  %column.top = getelementptr double, ptr %a, i64 %k
  %k.next = add i64 %k, 1
  %is.sound = call i1 @is_sound(ptr %column.top, i64 %k.next, i64 %w, double %root, double 1.0e-6)
  br i1 %is.sound, label %scale, label %failed
scale:
  %tail = getelementptr double, ptr %corner, i64 1
  %rest = sub i64 %length, 1
  call void @divide(ptr %tail, i64 %rest, double %root)
  br label %below
below:
  %i = phi i64 [1, %scale], [%i.next, %update]
  %has.row = icmp slt i64 %i, %length
  br i1 %has.row, label %update, label %row.done
update:
  %offset = mul i64 %i, %down
  %target = getelementptr double, ptr %corner, i64 %offset
  %source = getelementptr double, ptr %corner, i64 %i
  %factor = load double, ptr %source
  %count = sub i64 %length, %i
  call void @subtract(ptr %target, ptr %source, i64 %count, double %factor)
  %i.next = add i64 %i, 1
  br label %below
row.done:
  %corner.next = getelementptr double, ptr %corner, i64 %down
  %has.more = icmp sgt i64 %rest, 0
  br i1 %has.more, label %row, label %done
done:
  ret i1 false
failed:
  ret i1 true
}

declare double @llvm.fabs.f64(double)
declare double @llvm.sqrt.f64(double)
