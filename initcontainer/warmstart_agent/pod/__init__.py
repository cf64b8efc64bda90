"""What the agent keeps in the pod's emptyDir, and how it reads the hook's messages there."""
