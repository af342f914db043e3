from xml.etree import ElementTree

import pytest

from tunelock.reports.charts import Curve, Plot, draw


@pytest.mark.parametrize(
    "values", [[0.0], [3.0, 3.0], [-1e-9, 2e-9], [1 / n for n in range(1, 9999)]]
)
def test_any_curve_stays_inside_its_picture(values):
    picture = ElementTree.fromstring(draw(Curve("<loss>", list(enumerate(values, 1)), [1])))
    points = picture.find("{*}polyline").get("points").split()
    assert len(points) <= 401
    assert all(0 < x < 640 and 0 < y < 260 for x, y in (map(float, p.split(",")) for p in points))


@pytest.mark.parametrize("values", [[1.7e308, -1.7e308], [5e-324, 0.0], [1.0, 1.0 + 1e-15]])
def test_extreme_values_and_a_late_restart_have_a_place(values):
    plot = Plot(Curve("loss", list(enumerate(values, 1)), [90]))
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in plot.line)
    assert plot.steps.at(90) == 100
