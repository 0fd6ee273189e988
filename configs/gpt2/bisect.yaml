# Which of 50 diffs to a GPT-2's training code changed its loss?
#
#   ksect bisect configs/gpt2/bisect.yaml
source: project
patches: patches
test:
  command: python -m tinygpt.train
  timeout: 10m
expect:
  # The reference is what the unpatched code logs on this machine, so no digit is written down.
  metrics: {names: [lm loss, grad norm], reference: baseline}
