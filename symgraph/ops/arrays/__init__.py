"""NumPy's functions that Theano lacks, composed of the ops beside this folder. Each has NumPy's name and arguments."""

from symgraph.ops.arrays import (
    axes,
    creation,
    dtypes,
    elementwise,
    missing,
    products,
    quantiles,
    series,
    sets,
    stacking,
    statistics,
)
from symgraph.ops.arrays.axes import *  # noqa: F403
from symgraph.ops.arrays.creation import *  # noqa: F403
from symgraph.ops.arrays.dtypes import *  # noqa: F403
from symgraph.ops.arrays.elementwise import *  # noqa: F403
from symgraph.ops.arrays.missing import *  # noqa: F403
from symgraph.ops.arrays.products import *  # noqa: F403
from symgraph.ops.arrays.quantiles import *  # noqa: F403
from symgraph.ops.arrays.series import *  # noqa: F403
from symgraph.ops.arrays.sets import *  # noqa: F403
from symgraph.ops.arrays.stacking import *  # noqa: F403
from symgraph.ops.arrays.statistics import *  # noqa: F403

__all__: list[str] = []
__all__ += axes.__all__
__all__ += creation.__all__
__all__ += dtypes.__all__
__all__ += elementwise.__all__
__all__ += missing.__all__
__all__ += products.__all__
__all__ += quantiles.__all__
__all__ += series.__all__
__all__ += sets.__all__
__all__ += stacking.__all__
__all__ += statistics.__all__
