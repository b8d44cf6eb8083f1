# Will this axolotl config run on one 24 GB card? In the app, F3 shows what would make it fit.
#   llmplan plan examples/8-will-it-run.yaml --gpu 4090 --gpus 1
#   llmplan plan examples/8-will-it-run.yaml --gpu 4090 --gpus 1 --recompute full
base_model: Qwen/Qwen3.5-4B

datasets:
  - path: 8-will-it-run.jsonl  # made up: worked sums
    type: chat_template
sequence_len: 4096
sample_packing: false

adapter: lora
lora_r: 16
lora_alpha: 32
lora_target_linear: true

micro_batch_size: 2
gradient_accumulation_steps: 4
num_epochs: 3
optimizer: adamw_torch_fused
learning_rate: 0.0002
bf16: true
flash_attention: true
gradient_checkpointing: false
plugins:
  - axolotl.integrations.cut_cross_entropy.CutCrossEntropyPlugin
output_dir: outputs/sums
