# For a workload's namespace that denies egress: lets injected pods reach DNS, the gateway and the store.
# It isolates the pods that it selects, so apply it only beside the policies that allow what vLLM itself needs.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: warmstart-egress
spec:
  podSelector:
    matchLabels:
      warmstart.dev/injected: "true"
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports:
        - {protocol: UDP, port: 53}
        - {protocol: TCP, port: 53}
    # The pods' ports, not the Services': the gateway, and the built-in store.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: warmstart}
      ports:
        - {protocol: TCP, port: 8443}
        - {protocol: TCP, port: 8333}
    # With a bucket, add its addresses:
    # - to: [{ipBlock: {cidr: 192.0.2.0/24}}]
    #   ports: [{protocol: TCP, port: 443}]
