apiVersion: v2
name: model
description: A vLLM server whose new caches are built and validated before each upgrade rolls out
version: 0.2.0
