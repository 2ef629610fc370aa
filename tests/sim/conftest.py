import pytest

from fdjax.errors import UserError
from fdjax.sim.scene import Scene


@pytest.fixture(scope="session", autouse=True)
def open_gl():
    try:
        with Scene(size=64) as scene:
            scene.reset(seed=0)
            scene.render("wrist")
    except UserError as error:
        if "cannot start OpenGL" not in str(error):
            raise
        pytest.skip(str(error))
