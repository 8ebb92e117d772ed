question: Which circuit policy suits which traffic?
scenario: shifting-traffic
vary:
  fabric.ocs:
    static: {policy: static}
    mixed: {policy: static, routing: mixed}
    on-demand: {policy: on-demand, switch_time: 500 us}
    provisioned: {policy: provisioned, switch_time: 500 us}
    two switches: {policy: provisioned, switch_time: 500 us, switches: 2}
    rotor: {policy: rotor, switch_time: 500 us}
    bma: {policy: bma, switch_time: 500 us}
    r-bma: {policy: r-bma, switch_time: 500 us}
    stable: {policy: stable, switch_time: 500 us}
  workload:
    training:
      kind: llm
      model: &llama {model_type: llama, num_hidden_layers: 4, hidden_size: 4096, intermediate_size: 14336,
                     num_attention_heads: 32, num_key_value_heads: 8, vocab_size: 32000}
      parallel: {dp: 4, pp: 2}
      micro_batches: 2
      buckets: 2
    skewed experts:
      kind: llm
      model: {<<: *llama, model_type: mixtral, num_hidden_layers: 2, num_local_experts: 8, num_experts_per_tok: 2}
      parallel: {ep: 8}
      skew: 3
      buckets: 1
    shifting: {kind: traffic, flows: 200, size: [10 MB, 10 MB, 100 MB], interval: 1 ms, skew: 1.5, shifts: 3}
