"""A DataLoader is given places=CUDAPlace(0) and keeps its short last batch."""

import numpy as np
import paddle


class Numbers(paddle.io.Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, i):
        return np.array([i], "float32")


loader = paddle.io.DataLoader(Numbers(), places=paddle.CUDAPlace(0), batch_size=2, use_buffer_reader=True)
assert [batch.sum().item() for batch in loader] == [1.0, 5.0, 4.0]
