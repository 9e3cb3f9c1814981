from harness import GPU, answer, finish, pick

# isort: split
import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

if not GPU:
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = UNet2DModel(8, layers_per_block=1, norm_num_groups=4, **blocks)
    DDIMPipeline(unet, DDIMScheduler()).save_pretrained("model")


def picture(pipeline):
    return pipeline(generator=torch.Generator().manual_seed(0), num_inference_steps=2, output_type="np").images


for name, for_a_gpu in {
    "moved": lambda pipe: pipe.to("cuda"),
    "model offload": lambda pipe: pipe.enable_model_cpu_offload(),
    "sequential offload": lambda pipe: pipe.enable_sequential_cpu_offload(gpu_id=0),
    "group offload": lambda pipe: pipe.enable_group_offload(torch.device("cuda"), "cpu", "leaf_level", use_stream=True),
    "xformers": lambda pipe: pipe.to("cuda").enable_xformers_memory_efficient_attention(),
}.items():
    pipeline = DDIMPipeline.from_pretrained("model")
    if GPU:
        for_a_gpu(pipeline)
    answer(name, picture(pipeline))
for place in ("cuda", "balanced"):
    pipeline = DDIMPipeline.from_pretrained("model", device_map=pick(place, None))
    answer(place, picture(pipeline))
pipeline.unet = UNet2DModel.from_pretrained("model/unet", device_map=pick(0, None))
answer("part", picture(pipeline))
finish("diffusers")
