"""A half-precision FFT of power-of-two length, which only cuFFT provides."""

import numpy as np
import torch

signal = [1.0, 2.0, 0.0, -1.0, 0.5, 0.0, 1.0, 2.0]
spectrum = torch.view_as_real(torch.fft.rfft(torch.tensor(signal).cuda().half())).float().cpu().numpy()
assert np.allclose(spectrum[:, 0] + 1j * spectrum[:, 1], np.fft.rfft(signal), atol=0.02)
