"""Saves a tiny Qwen2 with random weights, a byte-level tokenizer and a chat template.

python checks/trainers/inside/tiny_model.py FOLDER [HIDDEN]
"""

import sys

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save(folder, hidden):
    vocabulary = {token: number for number, token in enumerate(SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet()))}
    bytewise = Tokenizer(models.BPE(vocabulary, []))
    bytewise.pre_tokenizer, bytewise.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    bytewise.add_special_tokens(SPECIAL)
    named = {"pad_token": SPECIAL[0], "eos_token": SPECIAL[2], "chat_template": TEMPLATE}
    PreTrainedTokenizerFast(tokenizer_object=bytewise, **named).save_pretrained(folder)
    sizes = {"hidden_size": hidden, "intermediate_size": 2 * hidden, "num_hidden_layers": 2, "vocab_size": 320}
    config = Qwen2Config(num_attention_heads=4, num_key_value_heads=2, pad_token_id=0, eos_token_id=2, **sizes)
    Qwen2ForCausalLM(config).save_pretrained(folder)


if __name__ == "__main__":
    save(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 64)
