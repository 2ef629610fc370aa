# For a CPU, and the default where there is no accelerator.
# These are the defaults of fdjax/config/settings.py; the other presets list what they change.
preset: small
