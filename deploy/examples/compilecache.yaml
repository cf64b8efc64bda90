# Needed only with plain manifests. The chart creates the CompileCache from its value `cache`.
apiVersion: warmstart.dev/v1alpha1
kind: CompileCache
metadata:
  name: default
spec:
  store:
    bucket: warmstart
    # For AWS S3, leave out endpoint and pathStyle. With IRSA or EKS Pod Identity, leave out credentialsSecret too.
    endpoint: http://seaweedfs.warmstart.svc:8333
    region: us-east-1
    pathStyle: true
    credentialsSecret: seaweedfs
