question: Which congestion control suits a long link, and how much buffer does each need?
scenario: uec-sites
vary:
  fabric.long_haul.distance: [10 km, 100 km, 1000 km]
  transport:
    DCQCN: {kind: roce, recovery: selective}
    DCQCN near the source: {kind: roce, recovery: selective, near_source_feedback: true}
    HPCC: {kind: roce, recovery: selective, congestion_control: hpcc}
    NSCC: uec
  fabric.long_haul.buffer: [20 MB, 200 MB, 2 GB]
  workload:
    step:
      kind: llm
      model: {model_type: llama, hidden_size: 2048, intermediate_size: 8192, num_hidden_layers: 4, num_attention_heads: 32, vocab_size: 8000}
      parallel: {dp: 8}
      algorithm: hierarchical
      chunks: 1
      buckets: 1
      overlap: false
    incast:
      kind: flows
      flows:
        - {src: 0, dst: 4, size: 500 MB}
        - {src: 1, dst: 4, size: 500 MB}
        - {src: 2, dst: 4, size: 500 MB}
        - {src: 3, dst: 4, size: 500 MB}
