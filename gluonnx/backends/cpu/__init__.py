"""Internal: onnxruntime on the CPU, and the rewrites that make programs faster there."""
