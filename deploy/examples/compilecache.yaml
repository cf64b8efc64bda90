# Needed only with plain manifests. The chart creates the CompileCache from its value `cache`.
apiVersion: warmstart.dev/v1alpha1
kind: CompileCache
metadata:
  name: default
spec:
  store:
    bucket: my-bucket
    region: us-east-1
    # For a server other than AWS S3, add `endpoint`, and as a rule `pathStyle: true`.
    # With IRSA or EKS Pod Identity, leave this out.
    credentialsSecret: s3
