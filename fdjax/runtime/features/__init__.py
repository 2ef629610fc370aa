"""Recording a policy's hidden states."""
