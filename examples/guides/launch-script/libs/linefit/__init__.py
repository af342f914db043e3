"""The team's own library, which lies outside the program's folder."""

from statistics import fmean

Points = list[tuple[float, float]]


def gradient(slope: float, points: Points) -> float:
    return fmean(2 * (slope * x - y) * x for x, y in points)


def scores(slope: float, points: Points) -> dict[str, float]:
    errors = [abs(slope * x - y) for x, y in points]
    return {"mean_error": fmean(errors), "max_error": max(errors)}
