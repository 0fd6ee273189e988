# A standing cluster that grows with the trials and shrinks when they end.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ksect
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token # KubeRay makes the token and gives it to every pod
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # the driver runs here, and no trial
    template:
      spec:
        containers:
          - name: head
            image: ksect:0.1.0 # from deploy/Dockerfile
            env:
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts:
              - {name: runs, mountPath: /runs}
        securityContext:
          fsGroup: 10001
        volumes:
          - name: runs # outlives the pod, so that a run can be resumed
            persistentVolumeClaim: {claimName: ksect-runs}
  workerGroupSpecs:
    - groupName: trials
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: ksect:0.1.0
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: ""}
              resources:
                limits: {cpu: "4", memory: 16Gi} # add nvidia.com/gpu here
