"""The compiled inner loops. Import this module lazily: it loads numba.

Everything compiled lives in this one file, because numba's cache notices changes only in
the file that defines a function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from xstab._utils.compiled import compiled
from xstab.analogy.search.index import UNIT, WIDTH, Cutoff, Goal, Tasks, Tree

_BATCH = 16  # Targets that go down the tree together.
_NEVER = 2 * UNIT  # A loss that no cutoff admits.
# Sums may be reordered and all coordinates are finite, which lets LLVM vectorise.
_FAST = {"reassoc", "nnan", "ninf", "nsz"}

#: What an intrinsic returns: its signature, and the function that writes its code.
Intrinsic: TypeAlias = tuple[Signature, Callable[..., ir.Value]]


@intrinsic
def _near_children(
    _context: Context,
    boxes: types.Type,
    node: types.Type,
    targets: types.Type,
    i: types.Type,
    caps: types.Type,
    limit: types.Type,
) -> Intrinsic:
    """A bit for each child of `node` that may hold a row within `limit` of ``targets[i]``.

    The distance is ``sum(min(gap[f], caps[f]))``, where a gap runs from the target to the
    child's box. It is written as portable LLVM vector code, with which the whole search is several
    times as fast as with plain loops. benchmarks/analogy_kernel.py has those, and times the two.
    """

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        _, node, _, i, _, limit = args
        boxes, targets, caps = (context.make_array(signature.args[at])(context, builder, args[at]) for at in (0, 2, 4))
        target = builder.gep(targets.data, [builder.mul(i, caps.nitems)])
        vector = ir.VectorType(ir.FloatType(), WIDTH)
        zeros = vector([0.0] * WIDTH)

        def repeated(value: ir.Value) -> ir.Value:
            first = builder.insert_element(zeros, value, ir.IntType(32)(0))
            lanes = ir.VectorType(ir.IntType(32), WIDTH)([0] * WIDTH)
            return builder.shuffle_vector(first, zeros, lanes)

        def pick(comparison: str, left: ir.Value, right: ir.Value) -> ir.Value:
            return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)

        def load(position: ir.Value) -> ir.Value:
            address = builder.gep(boxes.data, [builder.mul(position, position.type(WIDTH))])
            return builder.load(builder.bitcast(address, vector.as_pointer()), align=4)

        total = cgutils.alloca_once_value(builder, zeros)
        with cgutils.for_range(builder, caps.nitems) as feature:
            at = builder.add(builder.mul(node, caps.nitems), feature.index)
            at = builder.add(at, at)  # Each feature has two vectors.
            low = load(at)
            high = load(builder.add(at, at.type(1)))
            value = repeated(builder.load(builder.gep(target, [feature.index])))
            cap = repeated(builder.load(builder.gep(caps.data, [feature.index])))
            gap = builder.fsub(pick(">", low, value), pick("<", high, value))
            builder.store(builder.fadd(builder.load(total), pick("<", gap, cap)), total)
        near = builder.fcmp_ordered("<=", builder.load(total), repeated(limit))
        return builder.zext(builder.bitcast(near, ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(boxes, types.intp, targets, types.intp, caps, types.float32), generate


@intrinsic
def _count_bits(_context: Context, mask: types.Type) -> Intrinsic:
    def generate(
        _context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.ctpop(args[0])

    return types.int64(types.int64), generate


@njit(inline="always")
def _lowest_bit(mask: int) -> int:
    return _count_bits((mask & -mask) - 1)


@njit(fastmath=_FAST, inline="always")
def _signs_differ(x: float, y: float) -> bool:
    return ((x > 0) ^ (y > 0)) | ((x < 0) ^ (y < 0))


@njit(fastmath=_FAST, inline="always")
def _both_losses(
    points: np.ndarray, a: int, b: int, c: int, d: np.ndarray, weights: np.ndarray, geometric: bool
) -> tuple[int, int]:
    """One minus the degrees of a:b::c:d and of a:c::b:d, in `UNIT`s."""
    direct = swapped = 0.0
    # Two loops, because a call to expm1 would keep the usual one from being vectorised.
    if geometric:
        for f in range(len(d)):
            ab = points[a, f] - points[b, f]
            cd = points[c, f] - d[f]
            ac = points[a, f] - points[c, f]
            bd = points[b, f] - d[f]
            loss = -math.expm1(-abs(ab - cd))
            direct += weights[f] * (1.0 if _signs_differ(ab, cd) else loss)
            swapped += weights[f] * (1.0 if _signs_differ(ac, bd) else loss)
    else:
        for f in range(len(d)):
            ab = points[a, f] - points[b, f]
            cd = points[c, f] - d[f]
            ac = points[a, f] - points[c, f]
            bd = points[b, f] - d[f]
            loss = min(abs(ab - cd), 1.0)
            direct += weights[f] * (1.0 if _signs_differ(ab, cd) else loss)
            swapped += weights[f] * (1.0 if _signs_differ(ac, bd) else loss)
    return int(direct * UNIT + 0.5), int(swapped * UNIT + 0.5)


@compiled(fastmath=_FAST)
def triplet_losses(
    points: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray,
    d: np.ndarray,
    weights: np.ndarray,
    geometric: bool,
) -> np.ndarray:
    """One minus the degree of ``a[i]:b[i]::c[i]:d`` for every i, in `UNIT`s."""
    losses = np.empty(len(a), np.int64)
    for i in range(len(a)):
        losses[i] = _both_losses(points, a[i], b[i], c[i], d, weights, geometric)[0]
    return losses


@compiled(fastmath=_FAST)
def advance(
    tree: Tree,
    goal: Goal,
    tasks: Tasks,
    chosen: np.ndarray,
    cutoff: Cutoff,
    radius: float,
    quota: int,
) -> None:
    """Run each chosen task until it ends, has taken `quota` steps, or has no room for hits.

    A task takes every ``len(tasks.cursor)``-th row of `goal.schedule` as b, pairs it with
    each later row c, and looks in the tree for rows a near ``b + c - d``. Triplets that come
    no later than `cutoff` in the order (loss, a, b, c) are its hits. Of two equally strong orders
    of a triplet, the one whose b is nearer the query is kept.
    """
    # Taken out once: reading a tuple's array inside the loops would count a reference each time.
    points, boxes, first_child, occupied = tree.points, tree.boxes, tree.first_child, tree.occupied
    groups, starts, roots, positions = tree.groups, tree.starts, tree.roots, tree.positions
    weights, slopes, caps, geometric = tree.weights, tree.slopes, tree.caps, tree.geometric
    d, copies, partner, schedule = goal.query, goal.copies, goal.partner, goal.schedule
    nearness, hits = goal.nearness, tasks.hits
    n_nodes = len(boxes)
    n_rows = len(points)
    queue = np.empty(_BATCH * (n_nodes + n_rows) + 2, np.int64)
    targets = np.empty((_BATCH, len(d)), np.float32)
    limit = np.float32(radius)

    for task in chosen:
        turn, first_c, next_a = tasks.cursor[task]
        steps = n_hits = 0
        while turn < len(schedule) and steps < quota and n_hits < hits.shape[1]:
            b = schedule[turn]
            first_c = max(first_c, b)
            if first_c == n_rows:
                turn += len(tasks.cursor)
                first_c = 0
                continue
            direct = partner[groups[b], groups[first_c]]
            swapped = partner[groups[first_c], groups[b]]
            group = max(direct, swapped)
            class_end = starts[groups[first_c] + 1]
            if group < 0 or roots[group] < 0:
                first_c = class_end
                continue

            # Several targets go down the tree together, so that the processor can overlap them. A
            # round starts with one, since a loose radius would queue every row for each of them.
            batch = min(_BATCH if steps else 1, class_end - first_c)
            for i in range(batch):
                queue[i] = roots[group] * _BATCH + i
                for f in range(len(d)):
                    targets[i, f] = (points[b, f] + points[first_c + i, f] - d[f]) * slopes[f]
            # Breadth first. Rows are numbered after the nodes, so they end the queue, ordered by (c, a).
            head = 0
            tail = batch
            while head < tail and queue[head] < n_nodes * _BATCH:
                node, i = divmod(queue[head], _BATCH)
                head += 1
                near = _near_children(boxes, node, targets, i, caps, limit) & occupied[node]
                child = first_child[node] * _BATCH + i
                end = tail + _count_bits(near)
                while True:  # Two at a time, needed or not: that spares most unpredictable branches.
                    queue[tail] = child + _lowest_bit(near) * _BATCH
                    near &= near - 1
                    queue[tail + 1] = child + _lowest_bit(near) * _BATCH
                    near &= near - 1
                    tail += 2
                    if not near:
                        break
                tail = end
            steps += head + (tail - head) // WIDTH

            resume = first_c + batch, 0
            for place in range(head, tail):
                a = queue[place] // _BATCH - n_nodes
                c = first_c + queue[place] % _BATCH
                steps += 1
                if (c == first_c and a < next_a) or copies[a] <= (a == b) + (a == c) or copies[c] <= (b == c):
                    continue
                one, other = _both_losses(points, a, b, c, d, weights, geometric)
                one = one if direct >= 0 else _NEVER
                other = other if swapped >= 0 else _NEVER
                if (one, nearness[b]) <= (other, nearness[c]):
                    hit = (one, positions[a], positions[b], positions[c])
                else:
                    hit = (other, positions[a], positions[c], positions[b])
                if hit <= cutoff:
                    for field in range(4):
                        hits[task, n_hits, field] = hit[field]
                    n_hits += 1
                    if n_hits == hits.shape[1]:
                        resume = c, a + 1
                        break
            first_c, next_a = resume

        tasks.cursor[task, 0] = turn
        tasks.cursor[task, 1] = first_c
        tasks.cursor[task, 2] = next_a
        tasks.steps[task] = steps
        tasks.n_hits[task] = n_hits
