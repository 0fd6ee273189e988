# One bisection, on a cluster that exists for it alone.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ksect-bisect
spec:
  entrypoint: ksect bisect /opt/ksect/configs/gpt2/bisect.yaml --wait-for-nodes 3 --out /runs/gpt2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay makes the token and gives it to every pod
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
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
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
