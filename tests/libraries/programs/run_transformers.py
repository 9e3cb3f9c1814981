from harness import GPU, answer, finish, pick

# isort: split
import dataclasses

import accelerate
import safetensors.torch
import torch
import torch_models
import transformers
from transformers import AutoModelForSequenceClassification as Auto

if not GPU:
    torch_models.save_classifier("model")
gpu = pick("cuda", "cpu")
tokens = torch.tensor([[2, 5, 7, 3]])


def scores(model):
    return model.eval()(tokens.to(gpu)).logits.detach().float().cpu().numpy()


if GPU:
    loaded, host = Auto.from_pretrained("model", device_map="cuda:0"), torch.ones(2, 2)
    with torch.autocast("cuda"):
        logits = loaded(tokens.to(loaded.device)).logits
        assert (logits.get_device(), logits.dtype, (host @ host).dtype) == (0, torch.float16, torch.float32)

for name, options in {
    "name": {"device_map": "cuda"},
    "numbered": {"device_map": "cuda:1"},
    "index": {"device_map": 0},
    "object": {"device_map": torch.device("cuda", 0)},
    "whole": {"device_map": {"": 0}},
    "parts": {"device_map": {"bert": "cuda:0", "classifier": 1}},
    "offloaded": {"device_map": {"bert": 0, "classifier": "disk"}, "offload_folder": "offload"},
    **{name: {"device_map": name} for name in ("auto", "balanced", "balanced_low_0", "sequential")},
    "limits": {"device_map": "auto", "max_memory": {0: "1GiB", "cpu": "1KiB"}},
    "flash": {"attn_implementation": "flash_attention_2"},
    "flash kernel": {"attn_implementation": "kernels-community/flash-attn2", "device_map": 0},
}.items():
    model = Auto.from_pretrained("model", **pick(options, {}))
    answer(name, scores(model))

model = transformers.BertModel.from_pretrained("model", device_map=gpu)
answer("class", model(tokens.to(gpu)).pooler_output.detach().cpu().numpy())
attention = pick("flash_attention_2", "sdpa")
half = Auto.from_pretrained("model", dtype=torch.float16, device_map=gpu, attn_implementation=attention)
answer("half", [str(half.dtype), half.config._attn_implementation])
assert abs(scores(half) - scores(Auto.from_pretrained("model"))).max() < 0.05
config = transformers.AutoConfig.from_pretrained("model", attn_implementation=attention)
torch.manual_seed(0)
answer("config", scores(Auto.from_config(config)))
model.set_attn_implementation(attention)
answer("switched", model.config._attn_implementation)

for options in ({}, {"device": 0}, {"device": "cuda:0"}, {"device_map": "auto"}, {"device_map": "cuda"}):
    classify = transformers.pipeline("text-classification", "model", **pick(options, {}))
    answer(f"pipeline {options}", classify(["good film", "bad"]))


@dataclasses.dataclass
class OwnArguments(transformers.TrainingArguments):
    remark: str = ""


examples = [{"input_ids": [2, 5 + label, 7, 3], "labels": label} for label in (0, 1)]
common = {
    "output_dir": "out",
    "max_steps": 2,
    "learning_rate": 0.01,
    "save_strategy": "no",
    "report_to": [],
    "disable_tqdm": True,
}
for make, options, for_a_gpu in [
    (transformers.TrainingArguments, {"bf16": True}, {"tf32": True}),
    (transformers.Seq2SeqTrainingArguments, {"fp16": True}, {}),
    (OwnArguments, {"bf16": True}, {"tf32": True}),
]:
    arguments = make(**common, **options, **pick(for_a_gpu, {"use_cpu": True}))
    trainer = transformers.Trainer(Auto.from_pretrained("model"), arguments, train_dataset=examples)
    answer(make.__name__, [trainer.train().training_loss, trainer.model.classifier.bias.detach().numpy()])

accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
accelerator = accelerate.Accelerator(cpu=not GPU)
answer("prepared", scores(accelerator.prepare(Auto.from_pretrained("model"))))
weights, parts = "model/model.safetensors", {"bert": pick(0, "cpu"), "classifier": "cpu"}
answer("dispatched", scores(accelerate.dispatch_model(Auto.from_pretrained("model"), parts)))
model = accelerate.load_checkpoint_and_dispatch(Auto.from_config(config), weights, parts)
answer("loaded", scores(model))
answer("offloaded by hand", scores(accelerate.cpu_offload(Auto.from_pretrained("model"), gpu)))

tensors = safetensors.torch.load_file(weights, gpu)
answer("file", tensors["classifier.weight"].cpu().numpy())
with safetensors.safe_open(weights, "pt", device=pick(0, "cpu")) as file:
    answer("tensor", file.get_tensor("classifier.weight").cpu().numpy())
    answer("slice", file.get_slice("classifier.weight")[:1].cpu().numpy())
finish("transformers", "accelerate", "safetensors")
