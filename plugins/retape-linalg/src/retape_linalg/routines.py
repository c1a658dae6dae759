"""Algorithms for one small matrix, in the Python that both Numba and `@cuda.jit` compile.

Each works on the row-major matrix of its `task`. Numbers such as `one` are arguments, since a
literal would widen float32 arithmetic. They call no helpers, which each device would compile its
own way.
"""

from __future__ import annotations

import math

from retape.plugin import Pointer

_MOST_SWEEPS = 60  # Jacobi's methods need about 6


def lu(task: int, a: Pointer, pivots: Pointer, info: Pointer, m: int, n: int) -> None:
    """Gaussian elimination with partial pivoting, in place."""
    start, steps = task * m * n, min(m, n)
    info[task] = 0
    for k in range(steps):
        top, best = start + k * n, k
        largest = abs(a[top + k])
        for i in range(k + 1, m):
            if abs(a[start + i * n + k]) > largest:
                best, largest = i, abs(a[start + i * n + k])
        pivots[task * steps + k] = best + 1
        if largest == 0:
            info[task] = info[task] or k + 1
            continue
        if best != k:
            row = start + best * n
            for j in range(n):
                a[top + j], a[row + j] = a[row + j], a[top + j]
        for row in range(top + n, start + m * n, n):
            a[row + k] = factor = a[row + k] / a[top + k]
            for j in range(k + 1, n):
                a[row + j] -= factor * a[top + j]


def cholesky(task: int, a: Pointer, info: Pointer, n: int) -> None:
    """Row by row, in place. Rows after one that fails mean nothing."""
    start = task * n * n
    info[task] = 0
    for i in range(n):
        row = start + i * n
        for j in range(i + 1):
            rest = a[row + j]
            for k in range(j):
                rest -= a[row + k] * a[start + j * n + k]
            if j < i:
                a[row + j] = rest / a[start + j * n + j]
            elif rest > 0:
                a[row + j] = math.sqrt(rest)
            else:
                a[row + j], info[task] = rest, info[task] or i + 1
        for j in range(i + 1, n):
            a[row + j] = 0


def swap_rows(
    task: int,
    x: Pointer,
    n: int,
    k: int,
    width: int,
    panels: int,
    pivots: Pointer,
    steps: int,
    undo: int,
) -> None:
    """The exchanges of `lu`, on one panel of `width` columns."""
    matrix, first = task // panels, task % panels * width
    start, columns = matrix * n * k + first, min(width, k - first)
    for step in range(steps):
        i = steps - 1 - step if undo else step
        partner = pivots[matrix * steps + i] - 1
        if partner != i and 0 <= partner < n:  # a GPU goes on after it has reported a bad pivot
            row, other = start + i * k, start + partner * k
            for j in range(columns):
                x[row + j], x[other + j] = x[other + j], x[row + j]


def substitute(
    task: int,
    x: Pointer,
    n: int,
    k: int,
    width: int,
    panels: int,
    a: Pointer,
    row_stride: int,
    column_stride: int,
    upper: int,
    unit: int,
) -> None:
    """Forward or back substitution, on one panel of `width` columns, in place."""
    matrix, first = task // panels, task % panels * width
    start, columns = matrix * n * k + first, min(width, k - first)
    for step in range(n):
        i = n - 1 - step if upper else step
        row, equation = start + i * k, matrix * n * n + i * row_stride
        for known in range(i + 1 if upper else 0, n if upper else i):
            factor, other = a[equation + known * column_stride], start + known * k
            for j in range(columns):
                x[row + j] -= factor * x[other + j]
        if not unit:
            pivot = a[equation + i * column_stride]
            for j in range(columns):
                x[row + j] /= pivot


def qr(
    task: int,
    a: Pointer,
    q: Pointer,
    r: Pointer,
    scales: Pointer,
    m: int,
    n: int,
    width: int,
    zero: float,
    one: float,
) -> None:
    """Householder's reflections, with LAPACK's signs. `q` has `width` columns, and `a` is lost."""
    start, q_start, steps = task * m * n, task * m * width, min(m, n)
    for k in range(steps):
        corner, below = start + k * n + k, zero
        for i in range(1, m - k):
            below = math.hypot(below, a[corner + i * n])
        scales[task * steps + k] = zero
        if below == zero:
            continue
        # Scaled to about 1, as a subnormal norm has too few digits for an orthogonal reflection.
        unit, squares = math.hypot(a[corner], below), zero
        for i in range(m - k):
            a[corner + i * n] = x = a[corner + i * n] / unit
            squares += x * x
        head = a[corner]
        image = -math.copysign(math.sqrt(squares), head)
        a[corner] = image * unit
        scales[task * steps + k] = scale = (image - head) / image
        for i in range(1, m - k):
            a[corner + i * n] /= head - image
        for j in range(corner + 1, corner + n - k):
            along = a[j]
            for i in range(1, m - k):
                along += a[corner + i * n] * a[j + i * n]
            a[j] -= scale * along
            for i in range(1, m - k):
                a[j + i * n] -= scale * along * a[corner + i * n]
    for i in range(width):
        for j in range(n):
            r[(task * width + i) * n + j] = a[start + i * n + j] if j >= i else zero
        for j in range(m):
            q[q_start + j * width + i] = one if i == j else zero
    for k in range(steps - 1, -1, -1):
        corner, scale = start + k * n + k, scales[task * steps + k]
        for j in range(q_start + k * width + k, q_start + (k + 1) * width):
            along = q[j]
            for i in range(1, m - k):
                along += a[corner + i * n] * q[j + i * width]
            q[j] -= scale * along
            for i in range(1, m - k):
                q[j + i * width] -= scale * along * a[corner + i * n]


def eigh(
    task: int,
    a: Pointer,
    values: Pointer,
    v: Pointer,
    info: Pointer,
    n: int,
    v_rows: int,
    zero: float,
    one: float,
    eps: float,
) -> None:
    """Jacobi's rotations, which make `a` diagonal. `v_rows` is 0 if no vectors are wanted."""
    start, v_start, largest = task * n * n, task * v_rows * n, zero
    info[task] = 1
    for i in range(n):
        for j in range(i + 1):
            a[start + j * n + i] = x = a[start + i * n + j]
            if not math.isfinite(x):
                return
            largest = max(largest, abs(x))
    for i in range(v_rows):
        for j in range(n):
            v[v_start + i * n + j] = one if i == j else zero
    for _ in range(_MOST_SWEEPS):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                pp, qq, pq = a[start + p * n + p], a[start + q * n + q], a[start + p * n + q]
                if abs(pq) <= eps * max(math.sqrt(abs(pp)) * math.sqrt(abs(qq)), eps * largest):
                    continue
                rotated, ratio = True, (qq / pq - pp / pq) / (one + one)
                tan = math.copysign(one, ratio) / (abs(ratio) + math.hypot(ratio, one))
                cos = one / math.sqrt(one + tan * tan)
                sin = tan * cos
                for i in range(n):
                    x, y = a[start + p * n + i], a[start + q * n + i]
                    if i != p and i != q:
                        a[start + p * n + i] = a[start + i * n + p] = cos * x - sin * y
                        a[start + q * n + i] = a[start + i * n + q] = sin * x + cos * y
                a[start + p * n + p], a[start + q * n + q] = pp - tan * pq, qq + tan * pq
                a[start + p * n + q] = a[start + q * n + p] = zero
                for row in range(v_start, v_start + v_rows * n, n):
                    x, y = v[row + p], v[row + q]
                    v[row + p], v[row + q] = cos * x - sin * y, sin * x + cos * y
        if not rotated:
            info[task] = 0
            break
    for p in range(n):  # a selection sort
        q = p
        for i in range(p + 1, n):
            if a[start + i * n + i] < a[start + q * n + q]:
                q = i
        values[task * n + p], a[start + q * n + q] = a[start + q * n + q], a[start + p * n + p]
        for row in range(v_start, v_start + v_rows * n, n):
            v[row + p], v[row + q] = v[row + q], v[row + p]


def orthogonalize(
    task: int,
    a: Pointer,
    values: Pointer,
    v: Pointer,
    info: Pointer,
    m: int,
    n: int,
    v_rows: int,
    zero: float,
    one: float,
    tolerance: float,
    negligible: float,
) -> None:
    """One-sided Jacobi: rotates the columns of a tall `a` until they are orthogonal.

    Their norms are then the singular values, by which they are sorted. `a` is scaled so that no
    square overflows.
    """
    start, v_start, first, unit = task * m * n, task * v_rows * n, task * n, zero
    end, v_end = start + m * n, v_start + v_rows * n
    info[task] = 1
    for i in range(start, end):
        if not math.isfinite(a[i]):
            return
        unit = max(unit, abs(a[i]))
    for i in range(start, end if unit > zero else start):
        a[i] /= unit
    for i in range(v_rows):
        for j in range(n):
            v[v_start + i * n + j] = one if i == j else zero
    for _ in range(_MOST_SWEEPS):
        rotated = False
        for p in range(n):
            for q in range(p + 1, n):
                pp = qq = pq = zero
                for row in range(start, end, n):
                    x, y = a[row + p], a[row + q]
                    pp, qq, pq = pp + x * x, qq + y * y, pq + x * y
                if min(pp, qq) < negligible or abs(pq) <= tolerance * math.sqrt(pp) * math.sqrt(qq):
                    continue
                rotated, ratio = True, (qq - pp) / (pq + pq)
                tan = math.copysign(one, ratio) / (abs(ratio) + math.hypot(ratio, one))
                cos = one / math.sqrt(one + tan * tan)
                sin = tan * cos
                for row in range(start, end, n):
                    x, y = a[row + p], a[row + q]
                    a[row + p], a[row + q] = cos * x - sin * y, sin * x + cos * y
                for row in range(v_start, v_end, n):
                    x, y = v[row + p], v[row + q]
                    v[row + p], v[row + q] = cos * x - sin * y, sin * x + cos * y
        if not rotated:
            info[task] = 0
            break
    for p in range(n):
        norm = zero
        for i in range(start + p, end, n):
            norm = math.hypot(norm, a[i])
        values[first + p] = norm * unit
    for p in range(n):  # a selection sort
        q = p
        for i in range(p + 1, n):
            if values[first + i] > values[first + q]:
                q = i
        values[first + p], values[first + q] = values[first + q], values[first + p]
        for row in range(start, end, n):
            a[row + p], a[row + q] = a[row + q], a[row + p]
        for row in range(v_start, v_end, n):
            v[row + p], v[row + q] = v[row + q], v[row + p]


def exponential(
    task: int,
    a: Pointer,
    out: Pointer,
    product: Pointer,
    n: int,
    zero: float,
    one: float,
    degree: float,
) -> None:
    """Halves `a` until its norm is at most 1, sums its series by Horner's rule, and squares."""
    start, norm = task * n * n, zero
    for i in range(n):
        total = zero
        for j in range(n):
            total += abs(a[start + i * n + j])
            out[start + i * n + j] = one if i == j else zero
        norm = max(norm, total)
    scale, squarings = one, 0
    while norm * scale > one:  # an infinite norm ends this as NaN
        scale, squarings = scale / (one + one), squarings + 1
    while degree > zero or squarings:
        summing = degree > zero
        for i in range(n):
            row = start + i * n
            for j in range(n):
                product[row + j] = zero
            for k in range(n):
                factor = a[row + k] * scale / degree if summing else out[row + k]
                for j in range(n):
                    product[row + j] += factor * out[start + k * n + j]
            if summing:
                product[row + i] += one
        for i in range(start, start + n * n):
            out[i] = product[i]
        if summing:
            degree -= one
        else:
            squarings -= 1
