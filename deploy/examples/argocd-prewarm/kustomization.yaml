# An Argo CD application whose new caches are built and validated before each sync.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, prewarm.yaml]
# The hook gets the file as it is in Git, so make changes there and not by patches or `images`.
configMapGenerator:
  - name: prewarm
    files: [deployment.yaml]
    options:
      disableNameSuffixHash: true
      annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: "-1"}
