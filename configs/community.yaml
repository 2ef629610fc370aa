# Pretraining on mcobzarenco/community_curated_v0, or on any collection of its layout:
#   fdjax train mcobzarenco/community_curated_v0 --config community --out runs/community
# It starts from the preset small. Add --preset base for the larger model.
data:
  cameras: [wrist]  # Each dataset's own, by meta/camera_kinds.json.
  use_judgments: true  # The collection holds failures too.
  rigs: many  # Joint offsets differ from rig to rig.
  max_held_out: 256
augment:
  relit_copies: 0  # Hundreds of rooms bring their own light, and each copy is embedded again.
