"""Generated programs do under forcecpu what they do on a GPU."""

import pytest

from tests.torch.process import generated


@pytest.mark.gpu_build
def test_generated_programs_agree_with_the_gpu(run):
    assert "\n".join(generated.disagreements(run, range(200))) == ""
