"""3 by 3 convolutions with fewer multiplications (Lavin and Gray, 2016).

A tile of the output is the product of two polynomials, which are evaluated at a few points, multiplied there, and
interpolated. That takes one matrix product over the channels for each point: 36 for a tile of 4 by 4 pixels, where the
direct sum takes 144. All the transforms have channels as lanes, so images are first turned channels-last.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from symgraph.dtype import FLOAT32, INT64
from symgraph.kernel.algorithms.convolution.geometry import Sliding
from symgraph.kernel.algorithms.unfolding import contract
from symgraph.kernel.body import Body, BodyBuilder
from symgraph.kernel.contraction import Axis, Contraction, Matrices
from symgraph.kernel.expr import Expr, fma
from symgraph.kernel.formulas import smaller, typical
from symgraph.kernel.plan import Command, Launch, Region, copy, fill
from symgraph.kernel.planned import Planning, Span, pieces
from symgraph.kernel.target import Target
from symgraph.kernel.view import dense_strides

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

WINDOW = 3
# By the side of a tile. Infinity is one more. These lose far fewer digits than 1 and 2, and are exact in binary.
POINTS = {2: (0, 1, -1), 4: (0, 0.75, -0.75, 1.5, -1.5)}
FEWEST_CHANNELS = 16
PIECE_ELEMENTS = 2**20  # of transformed tiles, so that they stay in the last cache
FEWEST_TILES = 128  # in a piece, to repay reading the transformed filters
GAP = 16  # elements between the matrices of two points, which would otherwise compete for the same cache lines

# The time for each element, in multiplications.
TILE_COST = 14
FILTER_COST = 28
GAIN = 0.85  # the share of the direct time that is worth the digits


class _Transforms(NamedTuple):
    images: Matrix
    filters: Matrix
    out: Matrix  # from a tile of the output to the points; its transpose goes the other way


def _as_matrix(values: np.ndarray) -> Matrix:
    return tuple(map(tuple, values.round(12).tolist()))


def _transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


@cache
def _transforms(tile: int) -> _Transforms:
    points = np.array(POINTS[tile], "float64")

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(evaluation(len(points) + 1)).T
    # Each row is scaled to end in 1, which saves a multiplication. The filters make up for it.
    scales = np.array([[row[np.abs(row) > 1e-9][-1]] for row in interpolation])
    return _Transforms(*map(_as_matrix, (interpolation / scales, evaluation(WINDOW) * scales, evaluation(tile))))


def best_tile(target: Target, sliding: Sliding) -> int | None:
    """The side of the tile with which this is quickest; None if the direct sum is about as quick."""
    if not (target.winograd and target.supports(Contraction, FLOAT32) and sliding.out.dtype is FLOAT32):
        return None
    if (
        sliding.stride != (1, 1)
        or sliding.dilation != (1, 1)
        or sliding.window != (WINDOW, WINDOW)
        or sliding.groups != 1
    ):
        return None
    batch, channels, filters, height, width = map(
        typical, (sliding.batch, sliding.channels, sliding.filter_count, *sliding.pixels)
    )
    if min(channels, filters) < FEWEST_CHANNELS:
        return None

    def time(tile: int) -> int:
        tiles = batch * -(-height // tile) * -(-width // tile)
        each_point = tiles * (channels * filters + TILE_COST * (channels + filters)) + FILTER_COST * channels * filters
        return (tile + WINDOW - 1) ** 2 * each_point

    tile = min(POINTS, key=time)
    return tile if time(tile) < GAIN * batch * height * width * channels * filters * WINDOW**2 else None


# Transforms


def _combination(weights: Sequence[float], values: Sequence[Expr]) -> Expr:
    """A weighted sum. Terms of weight 1 go first, since they need no multiplication."""
    terms = sorted([term for term in zip(weights, values, strict=True) if term[0]], key=lambda term: term[0] != 1)
    (weight, total), *others = terms
    if weight != 1:
        total *= weight
    for weight, value in others:
        total = fma(value, weight, total)
    return total


@cache
def _transform_body(matrix: Matrix) -> Body:
    """target = matrix @ source @ matrix.T. The words are the strides down and across each of the two."""
    k = BodyBuilder()
    source, target = k.operand(FLOAT32), k.operand(FLOAT32)
    source_down, source_across, target_down, target_across = (k.word(INT64) for _ in range(4))
    side = range(len(matrix[0]))
    columns = []
    for j in side:
        values = [source[source_down * i + source_across * j] for i in side]
        columns.append([k.keep(_combination(row, values)) for row in matrix])
    for i, line in enumerate(zip(*columns, strict=True)):
        for j, row in enumerate(matrix):
            k.store(target, target_down * i + target_across * j, _combination(row, line))
    return k.body()


def _transform(planning: Planning, matrix: Matrix, source: Region, target: Region) -> Launch:
    """The first two axes of both are those of the transform."""
    words = [*source.strides[:2], *target.strides[:2]]
    operands = [source.walked(*source.strides[2:]), target.walked(*target.strides[2:])]
    return Launch(_transform_body(matrix), source.shape[2:], operands, words, planning.nodes)


# Pieces


class _Pipeline:
    """Takes the tiles through their transforms a piece at a time. Each piece uses the same scratch memory."""

    def __init__(self, planning: Planning, sliding: Sliding, tile: int) -> None:
        self.planning = planning
        self.sliding = sliding
        self.tile = tile
        self.side = tile + WINDOW - 1
        self.transforms = _transforms(tile)
        self.across = -(-sliding.pixels[1] // tile)
        each_tile = self.side**2 * typical(sliding.channels + sliding.filter_count)
        most = max(PIECE_ELEMENTS // each_tile, FEWEST_TILES) // typical(self.across)
        self.pieces = list(pieces([sliding.batch, -(-sliding.pixels[0] // tile)], most))
        steps = [abs(typical(stride)) for stride in sliding.filters.strides]
        self.channels_lead = steps[1] < steps[2]  # in memory, and so among the transformed filters
        self.commands: list[Command] = []
        self._rooms: dict[str, Region] = {}

    def room(self, name: str, shape: Sequence[int]) -> Region:
        if name not in self._rooms:
            self._rooms[name] = self.planning.room(shape, FLOAT32)
        return self._rooms[name].seen_as(shape, dense_strides(shape))

    def at_points(self, name: str, *shape: int) -> Region:
        """Room for an array of `shape` at each point."""
        strides = dense_strides(shape)
        pitch = shape[0] * strides[0] + GAP
        room = self.room(name, [self.side**2, pitch])
        return room.seen_as((self.side, self.side, *shape), (self.side * pitch, pitch, *strides))

    def transform(self, matrix: Matrix, source: Region, target: Region) -> None:
        self.commands.append(_transform(self.planning, matrix, source, target))

    def windows(self) -> Region:
        """The filters, with the axes of their windows first."""
        return self.sliding.filters.shuffled([3, 4, 2, 1] if self.channels_lead else [3, 4, 1, 2])

    def _channels_last(self, maps: Region, piece: Sequence[Span], overlap: int) -> tuple[Region, Region, Region]:
        """The part of `maps` that a piece needs; room for it, in whole tiles; and that as (*tile, *tiles, channels)."""
        (image, images), (row, rows) = piece
        top = row * self.tile
        height = rows * self.tile + overlap
        part = maps.narrowed(0, image, images).narrowed(3, top, smaller(height, maps.shape[3] - top))
        part = part.shuffled([0, 3, 4, 2])
        channels = part.shape[-1]
        room = self.room(f"pixels {overlap}", [images, height, self.across * self.tile + overlap, channels])
        each_image, down, across, _ = room.strides
        side = self.tile + overlap
        strides = down, across, each_image, self.tile * down, self.tile * across, 1
        return part, room, room.seen_as((side, side, images, rows, self.across, channels), strides)

    def to_points(self, maps: Region, piece: Sequence[Span], matrix: Matrix) -> Region:
        """The transformed tiles of the images or of the output."""
        overlap = len(matrix[0]) - self.tile
        part, room, tiles = self._channels_last(maps, piece, overlap)
        for axis in (1, 2):
            if beyond := room.shape[axis] - part.shape[axis]:
                self.commands.append(fill(room.narrowed(axis, part.shape[axis], beyond), 0, self.planning.nodes))
        self.commands.append(copy(part, room._replace(shape=part.shape), self.planning.nodes))
        points = self.at_points(f"points {overlap}", *tiles.shape[2:])
        self.transform(matrix, tiles, points)
        return points

    def to_pixels(self, points: Region, piece: Sequence[Span]) -> None:
        part, room, tiles = self._channels_last(self.sliding.out, piece, 0)
        self.transform(_transposed(self.transforms.out), points, tiles)
        self.commands.append(copy(room._replace(shape=part.shape), part, self.planning.nodes))

    def products(self, images: Region, filters: Region, out: Region) -> Matrices:
        """out = images @ filters at each point, where `filters` lie as `windows` do."""
        filters = filters.transposed() if self.channels_lead else filters
        channels = self.sliding.channels
        count = self.sliding.filter_count
        return Matrices(
            images,
            filters,
            out,
            batch=[Axis(self.side**2, images.strides[1], filters.strides[1], out.strides[1])],
            rows=[Axis(out.shape[2] * out.shape[3] * out.shape[4], x=channels, out=count)],
            columns=[Axis(count, y=filters.strides[2], out=1)],
            depth=[Axis(channels, x=1, y=filters.strides[3])],
        )


def correlate(planning: Planning, sliding: Sliding, tile: int) -> list[Command]:
    pipeline = _Pipeline(planning, sliding, tile)
    windows = pipeline.windows()
    filters = pipeline.at_points("filters", *windows.shape[2:])
    pipeline.transform(pipeline.transforms.filters, windows, filters)
    for piece in pipeline.pieces:
        images = pipeline.to_points(sliding.images, piece, pipeline.transforms.images)
        out = pipeline.at_points("out", *images.shape[2:-1], sliding.filter_count)
        pipeline.commands += contract(planning, pipeline.products(images, filters, out))
        pipeline.to_pixels(out, piece)
    return pipeline.commands


def filter_gradient(planning: Planning, sliding: Sliding, tile: int) -> list[Command]:
    """The transpose of each step by which `correlate` goes from the filters to the output."""
    pipeline = _Pipeline(planning, sliding, tile)
    windows = pipeline.windows()
    filters = pipeline.at_points("filters", *windows.shape[2:])
    for number, piece in enumerate(pipeline.pieces):
        images = pipeline.to_points(sliding.images, piece, pipeline.transforms.images)
        out = pipeline.to_points(sliding.out, piece, pipeline.transforms.out)
        gradient = pipeline.products(images, filters, out).transposed().for_x()
        pipeline.commands += contract(planning, gradient._replace(add=number > 0))
    pipeline.transform(_transposed(pipeline.transforms.filters), filters, windows)
    return pipeline.commands
