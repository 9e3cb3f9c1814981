from harness import GPU, answer, finish, pick

# isort: split
import ctranslate2
import numpy as np
import tokenizers
import torch
import transformers
from faster_whisper import WhisperModel

if not GPU:
    markers = "endoftext startoftranscript en translate transcribe startoflm startofprev nospeech notimestamps"
    words = [*"abcdefgh", "Ġ", *(f"<|{name}|>" for name in markers.split())]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({word: index for index, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("source")
    sizes = {
        "vocab_size": len(words) + 1501,
        "d_model": 16,
        "init_std": 0.5,
        "begin_suppress_tokens": [],
        "suppress_tokens": [],
    }
    for part in ("encoder", "decoder"):
        sizes.update({f"{part}_layers": 1, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 16})
    ends = {"pad_token_id": 9, "bos_token_id": 9, "eos_token_id": 9, "decoder_start_token_id": 10}
    torch.manual_seed(0)
    transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes, **ends)).save_pretrained("source")
    ctranslate2.converters.TransformersConverter("source", copy_files=["tokenizer.json"]).convert("model")

sound = np.sin(np.arange(16000, dtype="float32") / 9)
for asked, on_cpu in [
    ({"device": "cuda", "compute_type": "float16", "flash_attention": True}, "float32"),
    ({"device": "cuda", "device_index": [0, 1], "compute_type": "int8_float16"}, "int8_float32"),
    ({"compute_type": "bfloat16"}, "float32"),
]:
    model = WhisperModel("model", **pick(asked, {"device": "cpu", "compute_type": on_cpu}))
    options = {"temperature": 0, "max_new_tokens": 6, "without_timestamps": True, "no_speech_threshold": None}
    segments, _ = model.transcribe(sound, "en", suppress_tokens=[*range(8, 1519)], **options)
    heard = [[segment.tokens, segment.avg_logprob] for segment in segments]
    assert heard
    answer(str(asked), heard)

engine = ctranslate2.models.Whisper("model", pick("cuda", "cpu"), compute_type=pick("float16", "float32"))
answer("engine", [engine.device, engine.compute_type])
finish("faster_whisper", "ctranslate2")
