"""The report, in HTML and Markdown. Nothing here touches CUDA."""
