_target_: step
milestones: [30, 60]
gamma: 0.1
