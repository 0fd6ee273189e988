# Which of the same 50 diffs changed the weights?
#
#   ksect bisect configs/gpt2/checkpoint.yaml
source: project
patches: patches
test:
  command: python -m tinygpt.train
  timeout: 10m
expect:
  checkpoints: {path: out/model.safetensors, reference: baseline}
