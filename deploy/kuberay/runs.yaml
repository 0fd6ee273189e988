# Where the head keeps run folders.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ksect-runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 50Gi}
