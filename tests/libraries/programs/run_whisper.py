from harness import GPU, answer, finish, pick

# isort: split
import numpy as np
import torch
import whisper

if not GPU:
    torch.manual_seed(0)
    sizes = {"n_mels": 80, "n_vocab": 51865, "n_audio_ctx": 1500, "n_text_ctx": 16}
    for part in ("audio", "text"):
        sizes.update({f"n_{part}_state": 8, f"n_{part}_head": 2, f"n_{part}_layer": 1})
    model = whisper.Whisper(whisper.ModelDimensions(**sizes))
    torch.nn.init.normal_(model.decoder.positional_embedding)
    torch.save({"dims": sizes, "model_state_dict": model.state_dict()}, "model.pt")

sound = np.sin(np.arange(16000, dtype="float32") / 9)
for place in ("cuda", None):
    model = whisper.load_model("model.pt", pick(place, "cpu"))
    spectrum = whisper.log_mel_spectrogram(whisper.pad_or_trim(sound)).to(model.device)
    result = whisper.decode(model, spectrum, language="en", fp16=False)
    answer(str(place), [result.tokens, result.avg_logprob])
finish("whisper")
