// The key in use, which all of the browser's tabs share, and what is stored for its tenant.

// Farms under different paths of one host have different keys.
const STORAGE_NAME = `stenofarm.key:${location.pathname}`;

const listeners = [];
let key = withStorage((storage) => storage.getItem(STORAGE_NAME));
let setTenant;
let tenant = unknownTenant();

/** Where storage is forbidden, the key lasts until the page is closed. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function unknownTenant() {
  return new Promise((resolve) => (setTenant = resolve));
}

function change(newKey, reason) {
  key = newKey;
  tenant = unknownTenant();
  for (const listener of listeners) listener(reason);
}

export function currentKey() {
  return key;
}

export function identifyTenant(name) {
  setTenant(name);
}

/** Resolves to the storage of the key's tenant, once the farm has said which that is. */
export async function tenantStorage() {
  const prefix = `stenofarm.tenant:${location.pathname}:${await tenant}:`;
  return {
    get: (name) => withStorage((storage) => storage.getItem(prefix + name)),
    set: (name, value) => withStorage((storage) => storage.setItem(prefix + name, value)),
  };
}

/** The listener gets the reason for a sign-out that the user did not ask for. */
export function onKeyChange(listener) {
  listeners.push(listener);
}

export function signIn(newKey) {
  withStorage((storage) => storage.setItem(STORAGE_NAME, newKey));
  change(newKey);
}

export function signOut(reason) {
  withStorage((storage) => storage.removeItem(STORAGE_NAME));
  change(null, reason);
}

addEventListener("storage", (event) => {
  if (event.key === STORAGE_NAME) change(event.newValue);
});
