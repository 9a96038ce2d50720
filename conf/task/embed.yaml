_target_: embed
temperature: 0.05
dimensions: []
