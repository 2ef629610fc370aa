# armnet/armnetbench_v01_lerobot_so101 holds demonstrations and rollouts in one dataset. With the run
# of the first command, the other two leave the demonstrations out:
#   fdjax train armnet/armnetbench_v01_lerobot_so101 --config armnetbench --out runs/armnet
#   fdjax calibrate runs/armnet armnet/armnetbench_v01_lerobot_so101
#   fdjax evaluate runs/armnet armnet/armnetbench_v01_lerobot_so101 --out reports/armnet
# It starts from the preset small. Add --preset base for the larger model.
data:
  cameras: [wrist]
  demonstrations: policy_type=teleoperated
