"""Special functions, with the names and arguments of scipy.special. Each has gradients, and kernels on any device."""

from symgraph.ops.math import exp2, expm1, log1p, softplus
from symgraph.ops.math import sigmoid as expit
from symgraph.ops.special import (
    betainc,
    betaincc,
    betaln,
    erf,
    erfc,
    erfcinv,
    erfcx,
    erfinv,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    i0,
    i0e,
    i1,
    i1e,
    j0,
    j1,
    log_ndtr,
    ndtr,
    ndtri,
    polygamma,
    psi,
)
from symgraph.ops.special import psi as digamma
from symgraph.ops.special_compositions import (
    beta,
    chdtr,
    chdtrc,
    entr,
    exprel,
    gammasgn,
    kl_div,
    log_softmax,
    logit,
    logsumexp,
    multigammaln,
    pdtr,
    pdtrc,
    rel_entr,
    softmax,
    stdtr,
    xlog1py,
    xlogy,
)
from symgraph.ops.stable.functions import log1mexp
from symgraph.ops.stable.functions import log_sigmoid as log_expit

__all__ = [
    "beta", "betainc", "betaincc", "betaln", "chdtr", "chdtrc", "digamma", "entr", "erf", "erfc", "erfcinv", "erfcx",
    "erfinv", "exp2", "expit", "expm1", "exprel", "gamma", "gammainc", "gammaincc", "gammaln", "gammasgn", "i0", "i0e",
    "i1", "i1e", "j0", "j1", "kl_div", "log1mexp", "log1p", "log_expit", "log_ndtr", "log_softmax", "logit",
    "logsumexp", "multigammaln", "ndtr", "ndtri", "pdtr", "pdtrc", "polygamma", "psi", "rel_entr", "softmax",
    "softplus", "stdtr", "xlog1py", "xlogy",
]  # fmt: skip
