# A plugin replaces functions of a training framework, and a merge tool writes those replacements
# into the framework's source. Which of them changed the loss?
#
#   ksect bisect configs/manifest/bisect.yaml
#   ksect test configs/manifest/bisect.yaml --without "'minitron.optim.clip_gradients'"
source: [stack/framework, stack/plugin, tools]
patches: merge_patch_info.json
build:
  command: python tools/merge.py "$KSECT_WORKSPACE/framework" "$KSECT_SUBSET"
  log: merge.log
  fail_pattern: ERROR|Traceback # the tool exits 0 whatever happens
  timeout: 5m
test:
  command: bash train.sh
  cwd: plugin
  pythonpath: [framework, plugin]
  log: logs/worker_*.log
  timeout: 5m
expect:
  # The model is plain arithmetic on Python floats, so these digits are the same on any CPU.
  contains: "iteration 5/5 | lm loss: 4.723075 | grad norm: 5.500"
coverage: true
