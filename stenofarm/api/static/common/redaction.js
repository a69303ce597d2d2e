// The names of redaction's policies and of what they mask, and what a job withholds.

export const POLICIES = {
  card: "Cards",
  phone: "Phone numbers",
  account: "Account numbers",
  email: "E-mail addresses",
  name: "Names",
  address: "Postal addresses",
  birth_date: "Birth dates",
};

const ENTITIES = {
  card_number: "a card number",
  card_expiry: "a card’s expiry date",
  card_code: "a card’s security code",
  phone: "a phone number",
  account: "an account number",
  email: "an e-mail address",
  name: "a name",
  address: "a postal address",
  birth_date: "a birth date",
  unchecked: "speech in a language that redaction does not cover",
};

export function describeMask(entity) {
  return `Masked: ${ENTITIES[entity] ?? entity}`;
}

export function isRedacted(job) {
  return Boolean(job.options.redact?.length);
}

/** Tells whether the farm refuses the job's text, as it does until all of it is redacted. */
export function isWithheld(job) {
  return isRedacted(job) && job.status !== "completed";
}

export function hasAudio(job) {
  return job.audio_state === "original" || job.audio_state === "masked";
}

/** Tells whether the job failed for its recording's language, as a retry would again. */
export function isUnredactable(job) {
  return job.error?.code === "redaction_language";
}

/** Tells whether the recording, from which a retry would work, is gone. */
export function isOriginalErased(job) {
  return job.audio_state === "masked" || job.audio_state === "erased";
}
