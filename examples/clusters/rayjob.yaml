# A keepseg grid as a KubeRay RayJob, with GPU workers that scale from none.
#
#   kubectl create configmap experiment --from-file=experiment.yaml
#   kubectl apply -f rayjob.yaml
#
# Build the image from a CUDA Ray image, with `pip install 'keepseg-VERSION-py3-none-any.whl[gpu]'`.
# The service account must be able to read the data's bucket and write the results'.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: keepseg
spec:
  entrypoint: keepseg run /experiment/experiment.yaml --out s3://BUCKET/runs
  shutdownAfterJobFinishes: true
  # A retry does only what is missing.
  backoffLimit: 2
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: keepseg
          containers:
            - name: head
              image: YOUR_IMAGE
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: experiment, mountPath: /experiment}
          volumes:
            - {name: experiment, configMap: {name: experiment}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: keepseg
            containers:
              - name: worker
                image: YOUR_IMAGE
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
