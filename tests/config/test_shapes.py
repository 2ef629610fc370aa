"""The tests' own check of shapes is on, in the runtime too."""

import numpy as np
import pytest
from shapes import ShapeError

from fdjax.runtime.score.actions import action_features
from fdjax.runtime.score.trace import first_trusted
from fdjax.runtime.score.trajectory import Trajectory


def test_an_axis_must_have_one_size_across_the_arguments():
    commands, origin = np.zeros((4, 3, 2)), np.zeros(2)
    assert action_features(commands, origin, np.ones(2)).shape == (4, 6)
    with pytest.raises(ShapeError, match=r"scale is float64\[1\]"):
        action_features(commands, origin, np.ones(1))


def test_the_fields_of_a_named_tuple_must_agree():
    states = np.zeros((5, 2))
    assert first_trusted(Trajectory((), states[1:, None], states, states)) == 1
    with pytest.raises(ShapeError, match="commands"):
        first_trusted(Trajectory((), states[:, None], states, states))
