_target_: topologies.fan_out_fan_in.team.FanOutFanIn
