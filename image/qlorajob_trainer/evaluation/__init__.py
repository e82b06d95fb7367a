"""The passes that change no weight: the held-out loss, the reference policy and the answers to sample prompts."""
