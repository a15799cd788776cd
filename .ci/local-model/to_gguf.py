"""SmolLM2 (Llama architecture, bf16 safetensors) -> Q8_0 GGUF. Needs only `pip install gguf`.
Usage: python to_gguf.py MODEL_DIR OUT.gguf"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np

src = Path(sys.argv[1])
cfg, tok, tcfg = (json.loads((src / f).read_text()) for f in ("config.json", "tokenizer.json", "tokenizer_config.json"))
heads, kv_heads = cfg["num_attention_heads"], cfg["num_key_value_heads"]
w = gguf.GGUFWriter(sys.argv[2], "llama")
w.add_name(src.name)
w.add_block_count(cfg["num_hidden_layers"])
w.add_context_length(cfg["max_position_embeddings"])
w.add_embedding_length(cfg["hidden_size"])
w.add_feed_forward_length(cfg["intermediate_size"])
w.add_head_count(heads)
w.add_head_count_kv(kv_heads)
w.add_rope_freq_base(cfg["rope_theta"])
w.add_rope_dimension_count(cfg["hidden_size"] // heads)
w.add_layer_norm_rms_eps(cfg["rms_norm_eps"])
w.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)

vocab = sorted(tok["model"]["vocab"], key=tok["model"]["vocab"].get)
special = {t["content"] for t in tok["added_tokens"]}
w.add_tokenizer_model("gpt2")
w.add_tokenizer_pre("smollm")
w.add_token_list(vocab)
w.add_token_types([gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in vocab])
w.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tok["model"]["merges"]])
w.add_bos_token_id(cfg["bos_token_id"])
w.add_eos_token_id(cfg["eos_token_id"])
w.add_add_bos_token(False)
w.add_chat_template(tcfg["chat_template"])

raw = (src / "model.safetensors").read_bytes()
n = int.from_bytes(raw[:8], "little")
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, cfg["num_hidden_layers"])
for name, t in json.loads(raw[8 : 8 + n]).items():
    if name == "__metadata__":
        continue
    assert t["dtype"] == "BF16"
    a, b = (8 + n + o for o in t["data_offsets"])
    x = (np.frombuffer(raw[a:b], np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(t["shape"])
    if "q_proj" in name or "k_proj" in name:  # split-half rotary layout -> interleaved
        x = x.reshape(heads if "q_proj" in name else kv_heads, 2, -1, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
    out = names.get_name(name, try_suffixes=(".weight",))
    if x.ndim == 1:
        w.add_tensor(out, x)
    else:
        q8 = gguf.GGMLQuantizationType.Q8_0
        w.add_tensor(out, gguf.quants.quantize(x, q8), raw_dtype=q8)
w.write_header_to_file()
w.write_kv_data_to_file()
w.write_tensors_to_file()
w.close()
