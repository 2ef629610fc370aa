# The default, on a CPU and on an accelerator.
# These are the defaults of fdjax/config/settings.py; the other presets list what they change.
preset: small
