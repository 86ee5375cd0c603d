"""Special functions for compiled code, in log space so that far tails do not saturate."""

import math

from streamfit.compiled.jit import helper

LOG_2PI = math.log(2 * math.pi)
# With t = 2 / (2 + x), log erfc x = log t − x² + a smooth function of 2t − 1. This is its
# Chebyshev interpolant, lowest power first: good to 1e-9 for every x, and faster than `erfc`.
_LOG_ERFC = (
    -6.717940840567e-01, 6.726432205258e-01, 4.734331040211e-02, -4.689548150026e-02,
    -9.872823288236e-03, 8.823552357339e-03, 1.760406765276e-03, -2.339256404354e-03,
    -1.534932231824e-04, 6.579165546543e-04, -7.504292247683e-05, -1.546028334455e-04,
    4.457591838900e-05, 2.071326359404e-05, -8.911517291684e-06,
)  # fmt: skip
_TINY = 1e-300
_MOST_TERMS = 10_000


@helper()
def log_rising(a: float, b: float) -> float:
    """log Γ(a + b) − log Γ(a), without the cancellation that a large `a` would cause."""
    if a < 100:
        return math.lgamma(a + b) - math.lgamma(a)
    # Stirling: log Γ(z) = (z − ½) log z − z + ½ log 2π + 1/(12z) − 1/(360z³) + ...
    end = a + b
    series = (1 / end - 1 / a) / 12 - (1 / end**3 - 1 / a**3) / 360
    return (a - 0.5) * math.log1p(b / a) + b * (math.log(end) - 1) + series


@helper()
def log_student(squared: float, freedom: float, dimension: int) -> float:
    """The log-density of a standard Student t, at a squared distance from its centre."""
    half = dimension / 2
    if dimension == 1 and freedom > 12:  # the series of the line below, which is slower
        step = 1 / freedom**2
        series = 1 / 4 - step * (1 / 24 - step * (1 / 20 - step * 17 / 112))
        constant = -LOG_2PI / 2 - series / freedom
    else:
        constant = log_rising(freedom / 2, half) - half * math.log(freedom * math.pi)
    return constant - (freedom / 2 + half) * _log1p(squared / freedom)


@helper()
def log_normal_tails(z: float) -> float:
    """log P(|Z| ≥ z), for z ≥ 0."""
    t = math.sqrt(8) / (math.sqrt(8) + z)
    u, c = 2 * t - 1, _LOG_ERFC
    # Estrin's scheme: unlike Horner's steps, its groups do not wait for one another.
    u2 = u * u
    u4 = u2 * u2
    low = (c[0] + c[1] * u) + u2 * (c[2] + c[3] * u)
    low += u4 * ((c[4] + c[5] * u) + u2 * (c[6] + c[7] * u))
    high = (c[8] + c[9] * u) + u2 * (c[10] + c[11] * u) + u4 * ((c[12] + c[13] * u) + u2 * c[14])
    return min(math.log(t) - z * z / 2 + (low + u4 * u4 * high), 0.0)


@helper()
def log_student_tail(squared: float, freedom: float, dimension: int) -> float:
    """The log of the chance that a standard Student t lies at least this far from its centre."""
    if dimension == 1 and freedom > 12 and squared < freedom:
        # Hill (1970), "Algorithm 395: Student's t-distribution": the normal with the same tail.
        a = freedom - 0.5
        y, b = a * _log1p(squared / freedom), 48 * a * a
        polynomial = ((-0.4 * y - 3.3) * y - 24) * y - 85.5
        z = (polynomial / ((0.8 * y * y + 100 + b) * b) + (y + 3 + b) / b) * math.sqrt(y)
        return log_normal_tails(z)
    total = freedom + squared
    return log_beta_cdf(freedom / 2, dimension / 2, freedom / total, squared / total)


@helper(inline=False)
def log_beta_cdf(a: float, b: float, x: float, one_minus_x: float) -> float:
    """log I_x(a, b), from the continued fraction of DLMF 8.17.22 by Lentz's method."""
    if not (x > 0 and one_minus_x > 0):
        return -math.inf if x <= 0 else 0.0 if one_minus_x <= 0 else math.nan
    mirrored = x > (a + 1) / (a + b + 2)  # the fraction converges fast only below the mean
    if mirrored:
        a, b, x, one_minus_x = b, a, one_minus_x, x
    fraction, upper, lower = 1.0, 1.0, 0.0
    for term in range(1, _MOST_TERMS):
        m = term // 2
        top = -(a + m) * (a + b + m) if term % 2 else m * (b - m)
        d = top * x / ((a + term - 1) * (a + term))
        upper, lower = _not_zero(1 + d / upper), 1 / _not_zero(1 + d * lower)
        fraction *= upper * lower
        if abs(upper * lower - 1) < 1e-13:
            break
    log_beta = math.lgamma(min(a, b)) - log_rising(max(a, b), min(a, b))
    powers = a * _log_share(x, one_minus_x) + b * _log_share(one_minus_x, x)
    result = powers - log_beta - math.log(a * fraction)
    return math.log1p(-math.exp(result)) if mirrored else result


@helper()
def x_log_y(x: float, y: float) -> float:
    """x · log y, with 0 · log 0 = 0."""
    return 0.0 if x == 0 else x * log_or_minus_infinity(y)


@helper()
def log_or_minus_infinity(x: float) -> float:
    return -math.inf if x == 0 else math.log(x)


@helper()
def _log1p(x: float) -> float:
    """log(1 + x) through `log`, which is faster, with the rounding of the sum put right."""
    total = 1 + x
    return math.log(total) + (x - (total - 1)) / total if total < math.inf else total


@helper()
def _log_share(x: float, one_minus_x: float) -> float:
    return math.log(x) if x < 0.5 else math.log1p(-one_minus_x)


@helper()
def _not_zero(x: float) -> float:
    return x if abs(x) > _TINY else _TINY
