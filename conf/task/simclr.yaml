_target_: simclr
width: 256
dimensions: 128
temperature: 0.2
neighbours: 20
