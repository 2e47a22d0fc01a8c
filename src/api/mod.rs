//! The custom resources, their validation, and their conversion to settings.
